"""Further inputs that a user's function computes from an observation, for the reward alone (`reward.features`)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces

from prefrl.core import OBS, Trajectory, from_columns, to_columns
from prefrl.errors import UsageError
from prefrl.formats.signature import Signature, column_spaces, is_text
from prefrl.targets import locate

FEATURES = "reward_features"
"""The part of the observation in which a network finds them. An observation that is no Dict becomes the part `obs`."""
COLUMN = f"{OBS}.{FEATURES}"
_EXAMPLES = 7
"""The number of made-up observations on which the function is tried."""


@dataclass(frozen=True)
class Features:
    function: str
    """The import path of a function from a batch of observations to (steps, numbers)."""
    example: list[list[float]]
    """What it returns for the made-up observations. A saved model tells from that whether it has been changed."""

    @staticmethod
    def of(function: str, signature: Signature) -> "Features":
        """Tries the function, and refuses one that cannot serve."""
        if is_text(signature):
            raise UsageError("reward.features takes the observations of a control task, and this task is text.")
        if COLUMN in (columns := _examples(signature.observation_space)):
            raise UsageError(f"reward.features needs the name '{FEATURES}', which a part of the observation has.")
        with np.errstate(all="ignore"):  # No real step need look like these.
            example, later = (_called(function, {k: x[start:] for k, x in columns.items()}) for start in (0, 2))
        if not _agree(example[2:], later):
            raise UsageError(
                f"reward.features={function} must compute each row from that observation alone, but its result "
                "changes with the rest of the batch or from call to call."
            )
        return Features(function, example.tolist())

    def require_unchanged(self, signature: Signature) -> None:
        if not _agree(np.array(self.example), np.array(Features.of(self.function, signature).example)):
            raise UsageError(
                f"This reward model was trained with reward.features={self.function}, which gave other numbers then. "
                "Restore the function, or fit a new model to the same labels with `prefrl fit`."
            )

    @property
    def count(self) -> int:
        return len(self.example[0])

    def widened(self, signature: Signature) -> Signature:
        """Returns the signature with the observations that the networks get."""
        space = signature.observation_space
        parts = space.spaces if isinstance(space, spaces.Dict) else {OBS: space}
        added = spaces.Box(-np.inf, np.inf, (self.count,), np.float32)
        return replace(signature, observation_space=spaces.Dict({**parts, FEATURES: added}))

    def compute(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        values = _called(self.function, columns)
        if values.shape[1] != self.count or not np.isfinite(values).all():
            found = "NaN or infinity" if values.shape[1] == self.count else f"{values.shape[1]} numbers"
            raise UsageError(f"reward.features={self.function} must return {self.count} finite numbers, not {found}.")
        return values

    def added_to(self, trajectories: Sequence[Trajectory]) -> list[Trajectory]:
        """Returns the trajectories with the observations that the networks get."""
        values = self.compute({k: np.concatenate([x.states[k] for x in trajectories]) for k in trajectories[0].states})
        parts = np.split(values, np.cumsum([len(x) + 1 for x in trajectories])[:-1])
        return [
            replace(x, states={widened_column(k): column for k, column in x.states.items()} | {COLUMN: part})
            for x, part in zip(trajectories, parts, strict=True)
        ]

    def takes_tensors(self, space: Space) -> bool:
        """Returns whether the function is written in operations that torch can differentiate and trace."""
        tensors = {k: torch.tensor(x, requires_grad=x.dtype.kind == "f") for k, x in _examples(space).items()}
        try:
            return isinstance(locate(self.function)(from_columns(tensors)), torch.Tensor)
        except Exception:  # It is the user's own code, which has been seen to work on arrays.
            return False

    def on_tensors(self, space: Space) -> Callable[[Any], dict[str, Any]]:
        """Returns a function from a batch of observations, as tensors, to those that the networks get."""
        return partial(_added_by_torch if self.takes_tensors(space) else _added_by_numpy, self)


def _added_by_torch(features: Features, obs: Any) -> dict[str, Any]:
    return beside(obs, locate(features.function)(obs).reshape(-1, features.count).float())


def _added_by_numpy(features: Features, obs: Any) -> dict[str, Any]:
    columns = to_columns(obs)
    if torch.is_grad_enabled() and any(x.requires_grad for x in columns.values()):
        raise UsageError(
            f"No gradient passes through reward.features={features.function}, since it does not work on tensors. "
            "Write it in operations that both NumPy and torch have, or detach the observations."
        )
    values = features.compute({key: x.numpy(force=True) for key, x in columns.items()})
    return beside(obs, torch.as_tensor(values, device=next(iter(columns.values())).device))


def widened_column(column: str) -> str:
    return f"{OBS}.{OBS}" if column == OBS else column


def beside(obs: Any, values: Any) -> dict[str, Any]:
    """Returns a batch of observations with these features, as the networks get it."""
    return {**(obs if isinstance(obs, Mapping) else {OBS: obs}), FEATURES: values}


def _called(function: str, columns: Mapping[str, np.ndarray]) -> np.ndarray:
    if "<" in function or not callable(compute := locate(function)):
        raise UsageError(f"reward.features={function} must be a function that is defined at the top of a module.")
    steps = len(next(iter(columns.values())))
    try:
        values = np.asarray(compute(from_columns({key: x.copy() for key, x in columns.items()})), np.float32)
    except Exception as error:
        shapes = from_columns({key: x.shape for key, x in columns.items()})
        raise UsageError(f"reward.features={function} failed on observations of shape {shapes}: {error!r}") from error
    if values.ndim not in (1, 2) or len(values) != steps or not values.size:
        raise UsageError(
            f"reward.features={function} must return (steps, numbers), here for {steps} steps, not {values.shape}."
        )
    return values.reshape(steps, -1)


def _examples(space: Space) -> dict[str, np.ndarray]:
    """Returns columns of observations that lie in the space, and depend on no random generator."""
    columns = {}
    for name, part in column_spaces(space).items():
        shape = _EXAMPLES, *(part.shape or ())
        counts = np.arange(np.prod(shape)).reshape(shape)
        if isinstance(part, spaces.Box):
            waves = np.sin(counts + 1.0) if np.dtype(part.dtype).kind == "f" else counts % 101
            columns[name] = waves.clip(part.low, part.high).astype(part.dtype)
        else:
            sizes = part.n if isinstance(part, spaces.Discrete) else getattr(part, "nvec", 2)
            columns[name] = (counts % sizes).astype(part.dtype)
    return columns


def _agree(first: np.ndarray, second: np.ndarray) -> bool:
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-3, atol=1e-5, equal_nan=True)
