"""An array for each column, with all episodes end to end, as D4RL and the stable-baselines keep them."""

import logging
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from prefrl.episodes.arrays import Arrays, require_numbers
from prefrl.episodes.boundaries import FLAGS, find_boundaries
from prefrl.episodes.layout import Ending
from prefrl.errors import UsageError
from prefrl.formats.signature import Signature

logger = logging.getLogger(__name__)

_SPELLINGS = {
    "observations": "observation obs",
    "actions": "action acts",
    "rewards": "reward rews",
    "next_observations": "next_observation next_obs",
    "terminals": "terminal",
    "terminations": "termination terminated terminateds",
    "timeouts": "timeout truncations truncation truncated truncateds",
    "dones": "done",
    "episode_starts": "episode_start",
    "episode_returns": "",
}
_COLUMNS = {name: column for column, others in _SPELLINGS.items() for name in (column, *others.split())}
_FEWEST_UNWRITTEN = 4
"""The fewest rows of zeros at the end of the arrays that count as unwritten, and not as play."""


def column_of(name: str) -> str | None:
    """Returns our name for an array, if it is one that we read. The parts of a Dict are `observations/KEY`."""
    column, slash, key = name.partition("/")
    return _COLUMNS[column.lower()] + slash + key if column.lower() in _COLUMNS else None


@dataclass(frozen=True)
class _Steps:
    """The first `steps` of an array. If it has an axis of `envs`, one environment's rows come after another's."""

    array: Any
    steps: int
    envs: int | None

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.steps * (self.envs or 1), *self.array.shape[2 if self.envs else 1 :])

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        steps, (low, high, _) = self.steps, rows.indices(self.shape[0])
        if not self.envs:
            return self.array[low:high]
        first = min(low // steps, self.envs - 1)
        envs = range(first, max(first, (high - 1) // steps) + 1)
        return np.concatenate([self.array[max(low - x * steps, 0) : min(high - x * steps, steps), x] for x in envs])


class Flat:
    signature: Signature | None = None

    def __init__(self, file: Arrays) -> None:
        self._file, self.path, self.close = file, file.path, file.close
        self._names: dict[str, str] = {}
        for name in file.arrays:
            if (column := column_of(name)) and self._names.setdefault(column, name) != name:
                raise UsageError(f"{self.path} has both '{self._names[column]}' and '{name}'. Keep one of them.")
        if unread := sorted({name.partition("/")[0] for name in file.arrays.keys() - self._names.values()}):
            logger.warning("%s: these are not read: %s.", self.path, ", ".join(unread))
        self._returns = self._names.pop("episode_returns", None)
        self._arrays = {column: file.arrays[name] for column, name in self._names.items()}
        self._observed = [name for name in self._arrays if name.partition("/")[0] == "observations"]
        if not (self._observed and "actions" in self._arrays):
            found = ", ".join(list(file.arrays)[:12])
            raise UsageError(f"{self.path} needs the arrays 'observations' and 'actions', but has {found}.")
        self._envs = self._count_environments()
        self.has_unit_actions = bool(self._envs) and {"dones", "timeouts"} <= {*self._names.values()}
        stored, steps = self._arrays, (*self._arrays["actions"].shape, 0)[0]
        if self._envs:
            self._arrays = {column: _Steps(array, steps, self._envs) for column, array in stored.items()}
        self._check_shapes()
        self._unwritten = self._count_unwritten(stored, steps) if "dones" in stored else 0
        if self._unwritten:
            logger.warning(
                "%s: the last %d steps are all zero, as in a buffer that is not full, and are left out.",
                self.path,
                self._unwritten,
            )
            self._arrays = {column: _Steps(x, steps - self._unwritten, self._envs) for column, x in stored.items()}
        self._boundaries = find_boundaries(self.path, self._arrays, self._names, self._observed, self._envs or 1)
        self._has_next = self._boundaries.has_last_observations
        self.lengths = np.diff(self._boundaries.ends, prepend=0)
        self._starts = self._boundaries.ends - self.lengths

    def read(self, episode: int, start: int, stop: int) -> dict[str, np.ndarray]:
        """Returns the steps as they are stored. Without `next_observations`, the last observation is repeated."""
        low, high, arrays = int(self._starts[episode] + start), int(self._starts[episode] + stop), self._arrays
        columns = {"action": arrays["actions"][low:high]}
        if "rewards" in arrays:
            columns["true_reward"] = arrays["rewards"][low:high].ravel()
        for name in self._observed:
            if stop < self.lengths[episode]:
                rows = arrays[name][low : high + 1]
            else:
                last = arrays[f"next_{name}" if self._has_next else name][high - 1 : high]
                rows = np.concatenate([arrays[name][low:high], last])
            columns[name.replace("observations", "obs", 1).replace("/", ".", 1)] = rows
        return columns

    def ending(self, episode: int) -> Ending:
        return "terminal" if self._boundaries.terminal[episode] else "cut off" if self._has_next else "unknown"

    def timed_out(self, episode: int) -> bool:
        if "timeouts" not in self._arrays:
            raise UsageError(f"rows=qlearning leaves out the rows that 'timeouts' flags, but {self.path} has none.")
        return bool(self._boundaries.timed_out[episode])

    def place(self, episode: int, step: int) -> str:
        row = self._starts[episode] + step
        if (self._envs or 1) == 1:
            return f"row {row}"
        return "row {1} of environment {0}".format(*divmod(row, self._boundaries.ends[-1] // self._envs))

    def reward_name(self, episode: int) -> str:
        return self._names.get("rewards", "rewards")

    def write_with(self, rewards_of: Callable[[int], np.ndarray], path: Path) -> None:
        rewards = [rewards_of(episode) for episode in range(len(self.lengths))]
        joined = np.pad(np.concatenate(rewards).reshape(self._envs or 1, -1).T, ((0, self._unwritten), (0, 0)))
        changes = {self.reward_name(0): joined if self._envs else joined.ravel()}
        if self._returns and math.prod(shape := self._file.arrays[self._returns].shape) <= len(rewards):
            changes[self._returns] = np.array([episode.sum() for episode in rewards])[: math.prod(shape)]
        for name in [x for x in self._file.arrays.keys() - changes.keys() if re.search("return|rtg", x.lower())]:
            logger.warning("'%s' is copied as it is, so it does not follow the new rewards.", name)
        self._file.write_with(changes, path)

    def _count_unwritten(self, stored: Mapping[str, Any], steps: int) -> int:
        """Returns how many steps at the end hold nothing but zeros, or 0 if those few steps may be play."""
        block, written = max(1, (4 << 20) // max(math.prod(x.shape[1:]) for x in stored.values())), steps
        while written:
            low = max(written - block, 0)
            used = np.any([x[low:written].reshape(written - low, -1).any(axis=1) for x in stored.values()], axis=0)
            if used.any():
                written = low + int(np.flatnonzero(used)[-1]) + 1
                break
            written = low
        return steps - written if written and (steps - written) * (self._envs or 1) >= _FEWEST_UNWRITTEN else 0

    def _count_environments(self) -> int | None:
        """Returns the number of environments if all arrays have an axis for them, as those of a replay buffer do."""
        scalars = [x.shape for column, x in self._arrays.items() if column in (*FLAGS, "rewards")]
        if not scalars or len(scalars[0]) < 2 or not all(scalars[0][:2]):
            return None
        if any(x.shape[:2] != scalars[0][:2] for x in self._arrays.values()):
            return None
        has_rows = all(len(self._arrays[name].shape) > 2 for name in self._observed)
        return scalars[0][1] if has_rows or scalars[0][1] > 1 else None

    def _check_shapes(self) -> None:
        rows = (*self._arrays["actions"].shape, 0)[0]
        for column, array in self._arrays.items():
            name, shape = self._names[column], array.shape
            require_numbers(self._file, name)
            if shape[:1] != (rows,):
                raise UsageError(f"{self.path}: '{name}' has the shape {shape}, but 'actions' has {rows} rows.")
            if column in ("rewards", *FLAGS) and math.prod(shape) != rows:
                raise UsageError(f"{self.path}: '{name}' needs one number for each row, not the shape {shape}.")
            if column.startswith("next_") and shape != getattr(self._arrays.get(column[5:]), "shape", None):
                raise UsageError(f"{self.path}: '{name}' has the shape {shape}, unlike the observations.")
