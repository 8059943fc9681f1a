"""The steps that an off-policy learner draws from, with their rewards under the present objective."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor

from prefrl.core import Columns, Trajectory
from prefrl.formats.signature import column_spaces, is_image
from prefrl.play.objective import Objective, Scorer
from prefrl.play.roles import Rollout

_SLICE_STEPS = 4_096
"""Relabelling scores this many steps of one environment at a time."""
_MANY_STEPS = 65_536
"""Scoring so many steps takes about a second."""


class Replay:
    """A ring of `rows` rows, each with one step of every environment. A step's *place* is `row * num_envs + env`.

    The columns are tensors on the learner's device: the observations, the same with `next_` before their names,
    `rewards`, `terminated`, `true_rewards` and `masks` if the task has them, and the actor's `actions` and notes.
    Pictures stay in the host's memory, where each frame is stored once. So do `ended` and `void`, which only decide
    which places are read, so that drawing a batch never waits for the device.

    A new objective scores all steps again once a share `relabel_after` of them is new, which bounds the cost per step.
    """

    def __init__(self, rows: int, num_envs: int, space: Space, device: torch.device, relabel_after: float = 0) -> None:
        self.rows, self.num_envs, self.device = rows, num_envs, device
        self.spaces = column_spaces(space)
        self.added = 0
        """How many rows have ever been added."""
        self.ended = np.zeros(rows * num_envs, bool)
        """Whether the environment's next row does not continue from this step."""
        self.void = np.zeros(rows * num_envs, bool)
        self.recent_share, self.recent_rows = 0.0, 1
        """This share of each batch comes from this many of the latest rows (Hu et al. 2024, QPA)."""
        self.beside: Callable[[Callable[[], Any]], Callable[[], Any]] | None = None
        """If it is given, it starts the scoring of many steps, and the present rewards last for one more round."""
        self._coming: Callable[[], np.ndarray | None] | None = None
        self._columns: dict[str, Tensor] = {}
        self._frames: dict[str, np.ndarray] = {}
        self._known_frames: dict[bytes, bytes] = {}
        self._relabel_after, self._relabelled_at = relabel_after, 0
        self._scored_by: tuple[str, Any] | None = None

    def __len__(self) -> int:
        """Returns the number of filled rows."""
        return min(self.added, self.rows)

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    def add(self, rollout: Rollout) -> None:
        pieces, lengths = rollout.pieces, np.array([len(piece) for piece in rollout.pieces])

        def by_env(parts: Any) -> np.ndarray:
            column = np.concatenate(parts)
            return column.reshape(self.num_envs, -1, *column.shape[1:])

        stops, (first, void, terminated) = lengths.cumsum(), np.zeros((3, lengths.sum()), bool)
        first[stops - lengths] = [piece.start == 0 for piece in pieces]
        void[stops - 1], terminated[stops - 1] = [x.void for x in pieces], [x.terminated for x in pieces]
        breaks, ended = by_env([first | void]), by_env([terminated | void])
        ended[:, :-1] |= breaks[:, 1:]
        if self.added:
            self.ended[self.places(np.array([0]))[0]] |= breaks[:, 0]
        rewards = np.zeros(len(void), np.float32) if rollout.rewards is None else rollout.rewards
        columns = {**rollout.notes, "rewards": by_env([rewards]), "terminated": by_env([terminated])}
        for name in self.spaces:
            columns[name] = by_env([piece.states[name][:-1] for piece in pieces])
            columns[f"next_{name}"] = by_env([piece.states[name][1:] for piece in pieces])
        if pieces[0].masks is not None:
            columns["masks"] = by_env([piece.masks for piece in pieces])
        if pieces[0].privileged:
            columns["true_rewards"] = by_env([piece.privileged["true_reward"] for piece in pieces])
        self.extend({name: x.swapaxes(0, 1) for name, x in columns.items()}, ended.T, by_env([void]).T)
        if rollout.rewards is None:
            self._scored_by = None

    def extend(self, columns: Columns, ended: np.ndarray, void: np.ndarray) -> None:
        """Appends rows. Each array is (steps, envs, ...)."""
        self.added += len(ended)
        places = self.places(np.arange(len(ended))[::-1]).ravel()
        self.ended[places], self.void[places] = ended.ravel(), void.ravel()
        unmasked = {
            k: np.ones((len(places), x.shape[1]), bool) for k, x in self._columns.items() if k.endswith("masks")
        }
        self._write(places, unmasked | {name: x.reshape(len(places), *x.shape[2:]) for name, x in columns.items()})

    def places(self, ages: np.ndarray, envs: np.ndarray | None = None) -> np.ndarray:
        """Returns the places in the rows of these ages, where 0 is the latest. All environments add a last axis."""
        firsts = (self.added - 1 - ages) % self.rows * self.num_envs
        return firsts[..., None] + np.arange(self.num_envs) if envs is None else firsts + envs

    def read(self, places: np.ndarray, *names: str) -> dict[str, Tensor]:
        """Returns the named columns at these places, on the device."""
        index, columns = torch.as_tensor(places.ravel(), device=self.device), {}
        for name in names:
            if name in self._frames:
                pixels = np.frombuffer(bytearray().join(self._frames[name][places].ravel()), np.uint8)
                column = torch.as_tensor(pixels.reshape(-1, *self._space_of(name).shape), device=self.device)
            else:
                column = self._columns[name].index_select(0, index)
            columns[name] = column.reshape(*places.shape, *column.shape[1:])
        return columns

    def draw(self, count: int, steps: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Draws `count` real steps, each with those that follow it in its episode.

        It returns their (steps, count) places, and which of them count. A place that does not repeats the one before.
        """
        spans = np.where(np.arange(count) < self.recent_share * count, min(self.recent_rows, len(self)), len(self))
        ages, envs, redraw = np.zeros(count, int), np.zeros(count, int), np.arange(count)
        for _ in range(32):  # At most every second step is void.
            ages[redraw] = np.random.random(len(redraw)) * spans[redraw]
            envs[redraw] = np.random.randint(self.num_envs, size=len(redraw))
            if not len(redraw := redraw[self.void[self.places(ages[redraw], envs[redraw])]]):
                break
        places, counts = [self.places(ages, envs)], [np.ones(count, bool)]
        for _ in range(1, steps):
            counts.append((ages > 0) & ~self.ended[places[-1]])
            ages -= counts[-1]
            places.append(self.places(ages, envs))
        return np.stack(places), np.stack(counts)

    def relabel(self, objective: Objective, as_played: Callable[[np.ndarray], np.ndarray]) -> bool:
        """Scores all steps again if that is due, and returns whether it was.

        `as_played` turns the column `actions` into the actions that the environment received.
        """
        self._take_coming()
        may_wait = False
        if self._scored_by and self._scored_by[0] == objective.name:
            too_soon = self.added - self._relabelled_at < self._relabel_after * len(self)
            if too_soon or self._scored_by[1] == objective.version:
                return False
            may_wait = self._relabel_after > 0 and len(self) * self.num_envs >= _MANY_STEPS
        if self.beside and may_wait:
            self._coming = self.beside(partial(self._scores, objective, as_played))
        else:
            self._write_rewards(self._scores(objective, as_played), 0)
        self._scored_by, self._relabelled_at = (objective.name, objective.version), self.added
        return True

    def _scores(self, objective: Objective, as_played: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Returns the (rows, envs) rewards under `objective`, from the oldest row to the latest."""
        rewards = np.empty((len(self), self.num_envs), np.float32)
        for env, in_order in enumerate(self.places(np.arange(len(self))[::-1]).T):
            scorer, episode = Scorer(), 0
            for start in range(0, len(in_order), _SLICE_STEPS):
                places = in_order[start : start + _SLICE_STEPS]
                pieces = self._trajectories(places, episode, as_played)
                rewards[start : start + _SLICE_STEPS, env] = scorer.score(objective, pieces)[1]
                episode += int(self.ended[places].sum())
        return rewards

    def _take_coming(self) -> None:
        coming, self._coming = self._coming, None
        if coming and (rewards := coming()) is not None:
            self._write_rewards(rewards, self.added - self._relabelled_at)
        elif coming:
            self._scored_by = None

    def _write_rewards(self, rewards: np.ndarray, since: int) -> None:
        """Takes the result of `_scores`, after which so many rows have been added, perhaps over the oldest."""
        ages = since + np.arange(len(rewards))[::-1]
        if (kept := ages < self.rows).any():
            self._write(self.places(ages[kept]).ravel(), {"rewards": rewards[kept].ravel()})

    def state_dict(self) -> dict[str, Any]:
        """Returns the filled rows. A frame that several stacks share is saved once, with the index of each use."""
        self._take_coming()  # Nothing is drawn between rounds, so a checkpoint changes no weight.
        filled, numbers = len(self) * self.num_envs, dict[bytes, int]()
        stacks = {
            name: np.array([numbers.setdefault(x, len(numbers)) for x in frames[:filled].flat], np.int32)
            for name, frames in self._frames.items()
        }
        return {
            "columns": {name: column[:filled].numpy(force=True) for name, column in self._columns.items()},
            "stacks": stacks,
            "frames": b"".join(numbers),
            "frame_sizes": np.array([len(frame) for frame in numbers], np.int64),
            "ended": self.ended[:filled],
            "void": self.void[:filled],
            "added": self.added,
            "relabelled_at": self._relabelled_at,
            "scored_by": self._scored_by,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.added, self._relabelled_at, self._scored_by = state["added"], state["relabelled_at"], state["scored_by"]
        filled = len(state["ended"])
        self.ended[:filled], self.void[:filled] = state["ended"], state["void"]
        self._write(np.arange(filled), state["columns"])
        edges = pairwise([0, *state["frame_sizes"].cumsum().tolist()])
        frames = np.array([state["frames"][start:stop] for start, stop in edges], object)
        for name, numbers in state["stacks"].items():
            self._stacks(name)[:filled] = frames[numbers].reshape(filled, -1)

    def _trajectories(
        self, places: np.ndarray, episode: int, as_played: Callable[[np.ndarray], np.ndarray]
    ) -> list[Trajectory]:
        """Returns consecutive steps of one environment as they were played. The first belongs to `episode`."""

        def read(at: np.ndarray, *names: str) -> dict[str, np.ndarray]:
            return {name: column.numpy(force=True) for name, column in self.read(at, *names).items()}

        stops = np.union1d(np.flatnonzero(self.ended[places]) + 1, [len(places)])
        steps = read(places, *self.spaces, "actions", *filter(self.__contains__, ["true_rewards", "masks"]))
        lasts = read(places[stops - 1], *(f"next_{name}" for name in self.spaces), "terminated")
        actions, pieces = as_played(steps["actions"]), []
        for number, (start, stop) in enumerate(pairwise([0, *stops.tolist()])):
            states = {
                name: np.concatenate(
                    [steps[name][start:stop], lasts[f"next_{name}"][number, None]], dtype=space.dtype, casting="unsafe"
                )
                for name, space in self.spaces.items()
            }
            true = {"true_reward": steps["true_rewards"][start:stop]} if "true_rewards" in steps else {}
            flags: dict[str, Any] = {"terminated": bool(lasts["terminated"][number]), "void": self.void[places[start]]}
            flags["masks"] = steps["masks"][start:stop] if "masks" in steps else None
            pieces.append(Trajectory(states, actions[start:stop], true, episode + number, **flags))
        return pieces

    def _write(self, places: np.ndarray, columns: Columns) -> None:
        index, known = torch.as_tensor(places, device=self.device), dict[bytes, bytes]()
        for name, values in columns.items():
            if (space := self._space_of(name)) is not None:
                values = values.reshape(len(places), *space.shape)
            if space is not None and is_image(space):
                frames = (frame.tobytes() for stack in values for frame in stack.reshape(_depth(space), -1))
                shared = [known.setdefault(frame, self._known_frames.get(frame, frame)) for frame in frames]
                self._stacks(name)[places] = np.array(shared, object).reshape(len(places), -1)
                continue
            wide = values.dtype.kind == "u" and values.dtype.itemsize > 1  # torch cannot index these.
            tensor = torch.tensor(values.astype(np.int64) if wide else values, device=self.device)
            if name not in self._columns:  # Empty memory costs nothing until it is used.
                self._columns[name] = tensor.new_empty(len(self.ended), *tensor.shape[1:])
                self._columns[name][: len(self) * self.num_envs] = tensor.dtype == torch.bool
            self._columns[name].index_copy_(0, index, tensor.to(self._columns[name].dtype))
        self._known_frames = known or self._known_frames

    def _space_of(self, name: str) -> Any:
        return self.spaces.get(name.removeprefix("next_"))

    def _stacks(self, name: str) -> np.ndarray:
        if name not in self._frames:
            self._frames[name] = np.empty((len(self.ended), _depth(self._space_of(name))), object)
        return self._frames[name]


def _depth(picture: Any) -> int:
    """Returns the number of frames or channels in a picture."""
    return math.prod(picture.shape[:-2])
