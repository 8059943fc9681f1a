"""D4RL's layout: an array for each column, with all episodes end to end."""

import logging
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

from prefrl.data.episodes.arrays import Arrays
from prefrl.data.episodes.layout import Ending
from prefrl.errors import UsageError
from prefrl.formats.signature import Signature

logger = logging.getLogger(__name__)

_COLUMNS = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")
_ALIASES = {"terminations": "terminals", "dones": "terminals", "truncations": "timeouts"}
_BLOCK_BYTES = 4 << 20


def column_of(name: str) -> str:
    """Returns D4RL's name for an array. The parts of a Dict observation are `observations/KEY`."""
    column, slash, key = name.partition("/")
    return _ALIASES.get(column.lower(), column.lower()) + slash + key


class Flat:
    """An episode ends at a flag, at the end of the file, and wherever `next_observations` is not the next row."""

    signature: Signature | None = None

    def __init__(self, file: Arrays) -> None:
        self._file, self.path, self.close = file, file.path, file.close
        self._names: dict[str, str] = {}
        for name in file.arrays:
            if (column := column_of(name)).partition("/")[0] in _COLUMNS:
                self._names.setdefault(column, name)
        self._arrays = {column: file.arrays[name] for column, name in self._names.items()}
        self._observed = [name for name in self._arrays if name.partition("/")[0] == "observations"]
        self._rows = self._count_rows()
        self._has_next = all(f"next_{name}" in self._arrays for name in self._observed)
        if unread := sorted({name.partition("/")[0] for name in file.arrays.keys() - self._names.values()}):
            logger.warning("%s: these are not read: %s.", self.path, ", ".join(unread))
        ends = self._find_ends()
        self.lengths = np.diff(ends, prepend=0)
        self._starts = ends - self.lengths
        if not (self._has_next or self._arrays.keys() & {"terminals", "timeouts"}):
            logger.warning("%s has no terminals, timeouts or next_observations, so it is one episode.", self.path)

    def read(self, episode: int, start: int, stop: int) -> dict[str, np.ndarray]:
        """Without `next_observations`, an episode's last observation is repeated."""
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
        last = int(self._starts[episode] + self.lengths[episode] - 1)
        if "terminals" in self._arrays and self._arrays["terminals"][last : last + 1].any():
            return "terminal"
        return "cut off" if self._has_next else "unknown"

    def place(self, episode: int, step: int) -> str:
        return f"row {self._starts[episode] + step}"

    def reward_name(self, episode: int) -> str:
        return self._names.get("rewards", "rewards")

    def write_with(self, rewards_of: Callable[[int], np.ndarray], path: Path) -> None:
        rewards = np.concatenate([rewards_of(episode) for episode in range(len(self.lengths))])
        shape = self._arrays["rewards"].shape if "rewards" in self._arrays else rewards.shape
        self._file.write_with({self.reward_name(0): rewards.reshape(shape)}, path)

    def _count_rows(self) -> int:
        if not (self._observed and "actions" in self._arrays):
            found = ", ".join(list(self._file.arrays)[:12])
            raise UsageError(f"{self.path} needs the arrays 'observations' and 'actions', but has {found}.")
        rows = (*self._arrays["actions"].shape, 0)[0]
        for column, array in self._arrays.items():
            name, shape = self._names[column], array.shape
            if array.dtype.kind not in "biuf":
                raise UsageError(f"{self.path}: '{name}' holds {array.dtype}, not numbers.")
            if shape[:1] != (rows,):
                raise UsageError(f"{self.path}: '{name}' has the shape {shape}, but 'actions' has {rows} rows.")
            if column in ("rewards", "terminals", "timeouts") and math.prod(shape) != rows:
                raise UsageError(f"{self.path}: '{name}' needs one number for each row, not the shape {shape}.")
            if column.startswith("next_") and shape != getattr(self._arrays.get(column[5:]), "shape", None):
                raise UsageError(f"{self.path}: '{name}' has the shape {shape}, unlike the observations.")
        return rows

    def _find_ends(self) -> np.ndarray:
        arrays, ends = self._arrays, [np.array([self._rows][: self._rows], int)]
        row_bytes = sum(math.prod(arrays[name].shape[1:]) * arrays[name].dtype.itemsize for name in self._observed)
        block = max(1, _BLOCK_BYTES // max(row_bytes, 1))
        for first in range(0, self._rows, block):
            stop = min(first + block, self._rows - 1)
            for name in arrays.keys() & {"terminals", "timeouts"}:
                flags = arrays[name][first:stop].ravel()
                for row in np.flatnonzero(~np.isin(flags, (0, 1)))[:1]:
                    raise UsageError(f"{self.path}, row {first + row}: '{self._names[name]}' is {flags[row]}.")
                ends.append(first + 1 + np.flatnonzero(flags))
            for name in self._observed if self._has_next and stop > first else ():
                same = np.isclose(arrays[f"next_{name}"][first:stop], arrays[name][first + 1 : stop + 1], atol=1e-6)
                ends.append(first + 1 + np.flatnonzero(~same.reshape(len(same), -1).all(axis=1)))
        return np.unique(np.concatenate(ends))
