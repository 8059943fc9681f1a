"""What labels and models were made for: the spaces, and the preprocessing behind them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from prefrl.core import Trajectory, to_columns
from prefrl.errors import UsageError

UNPREPARED = {"made_from": "a file of episodes"}
"""The preprocessing of spaces that no environment has confirmed. Only their shapes are compared with others."""


@dataclass(frozen=True)
class Signature:
    observation_space: Space
    action_space: Space
    preprocessing: Mapping[str, Any] = field(default_factory=dict)
    native: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """How the task's own spaces differ from these, as `envs/standard.py` notes it for exports.

    It has `unit_actions` if the actions are those of a replay buffer, whose task is unknown.
    """

    def to_json(self) -> dict[str, Any]:
        return {
            "observation_space": _describe(self.observation_space),
            "action_space": _describe(self.action_space),
            "preprocessing": dict(self.preprocessing),
            **({"native": dict(self.native)} if self.native else {}),
        }

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> "Signature":
        observations, actions = _restore(data["observation_space"]), _restore(data["action_space"])
        return Signature(observations, actions, data["preprocessing"], data.get("native", {}))

    def require(self, other: "Signature", source: object) -> None:
        """Refuses `source`, whose signature is `other`, unless that is the same as this one."""
        mine, theirs = (
            {"observation space": s.observation_space, "action space": s.action_space, **s.preprocessing}
            for s in (self, other)
        )
        if UNPREPARED in (self.preprocessing, other.preprocessing):
            mine, theirs = (
                {"observation space": outline(s.observation_space), "action space": outline(s.action_space)}
                for s in (self, other)
            )
        differences = [
            f"its {key} is {theirs.get(key)}, here it is {mine.get(key)}"
            for key in {**mine, **theirs}
            if mine.get(key) != theirs.get(key)
        ]
        if differences:
            guessed = UNPREPARED in (self.preprocessing, other.preprocessing)
            advice = " If the spaces of a file were guessed wrongly, give env= to `prefrl fit`." if guessed else ""
            raise UsageError(f"{source} was made for another environment: {'; '.join(differences)}.{advice}")
        for recorded, task in ((self, other), (other, self)):
            box = task.action_space
            differs = isinstance(box, spaces.Box) and box.is_bounded() and not np.allclose([-box.low, box.high], 1)
            if differs and "unit_actions" in recorded.native and task.preprocessing != UNPREPARED:
                raise UsageError(
                    f"{source} does not fit: a replay buffer has scaled its actions to [-1, 1], and those of the task "
                    f"are {box}. Give env= to the command that reads the buffer, which then scales them back."
                )

    def check(self, trajectory: Trajectory) -> None:
        """Refuses steps from a file that do not belong to these spaces."""
        expected = column_spaces(self.observation_space)
        expected["action"] = self.action_space
        found = {**trajectory.states, "action": trajectory.actions}
        if found.keys() != expected.keys():
            raise UsageError(f"Expected the columns {sorted(expected)}, found {sorted(found)}.")
        if not len(trajectory):
            raise UsageError("It has no steps.")
        for column in trajectory.privileged.values():
            if column.ndim != 1 or column.dtype.kind not in "biuf" or not np.isfinite(column).all():
                raise UsageError("'true_reward' must be one finite number per step.")
        for name, column in found.items():
            part = expected[name]
            if column.shape[1:] != part.shape or not np.can_cast(column.dtype, part.dtype, "same_kind"):
                raise UsageError(f"Rows of {name!r} are {column.dtype} {column.shape[1:]}, unlike {part}.")
            if column.dtype.kind == "f" and not np.isfinite(column).all():
                raise UsageError(f"{name!r} contains NaN or infinity.")
            sizes = getattr(part, "nvec", part.n if isinstance(part, spaces.Discrete) else None)
            if sizes is not None and ((column < 0) | (column >= sizes)).any():
                raise UsageError(f"{name!r} has values outside {part}.")


def column_spaces(space: Space) -> dict[str, Any]:
    """Returns the space of each column that observations of `space` are stored in."""
    return to_columns(space.spaces if isinstance(space, spaces.Dict) else space)


def observation_bytes(space: Space) -> int:
    return sum(math.prod(part.shape) * part.dtype.itemsize for part in column_spaces(space).values())


def steps_within(size: int, signature: Signature) -> int:
    """Returns how many observations fit in `size` bytes."""
    return size // observation_bytes(signature.observation_space)


def is_image(space: Space) -> bool:
    return (
        isinstance(space, spaces.Box)
        and space.dtype == np.uint8
        and len(space.shape) in (2, 3)
        and bool((space.high == 255).all())
    )


def frames_in(stack: Space, single: Space) -> int:
    """Returns how many `single` observations lie end to end along the first axis of `stack`."""
    return stack.shape[0] // single.shape[0] if stack.shape and single.shape else 1


def is_text(signature: Signature) -> bool:
    return "vocabulary" in signature.preprocessing


def has_image(space: Space) -> bool:
    return any(map(is_image, column_spaces(space).values()))


def outline(space: Space) -> str:
    """Describes a space without its bounds, which the arrays of a file do not show."""
    if isinstance(space, spaces.Dict):
        return str({key: outline(part) for key, part in sorted(space.items())})
    return (
        f"{'images' if is_image(space) else 'numbers'} {space.shape}" if isinstance(space, spaces.Box) else str(space)
    )


def _describe(space: Space) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": {key: _describe(part) for key, part in space.spaces.items()}}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"type": "MultiDiscrete", "nvec": space.nvec.tolist()}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    assert isinstance(space, spaces.Box)
    return {
        "type": "Box",
        "shape": list(space.shape),
        "dtype": str(space.dtype),
        "low": _bound(space.low),
        "high": _bound(space.high),
    }


def _bound(values: np.ndarray) -> list[Any]:
    """Returns the bounds as a flat list, or as one value if all are equal.

    JSON has no infinity, so that is a string.
    """
    flat = values.ravel()
    return [x if np.isfinite(x) else str(x) for x in (flat[:1] if (flat == flat[0]).all() else flat).tolist()]


def _restore(data: Mapping[str, Any]) -> Space:
    match data["type"]:
        case "Dict":
            return spaces.Dict([(key, _restore(part)) for key, part in data["spaces"].items()])
        case "Discrete":
            return spaces.Discrete(data["n"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["nvec"])
        case "MultiBinary":
            return spaces.MultiBinary(data["n"])
    dtype = np.dtype(data["dtype"])
    low, high = (np.resize(np.array(data[end], dtype), data["shape"]) for end in ("low", "high"))
    return spaces.Box(low, high, dtype=dtype.type)
