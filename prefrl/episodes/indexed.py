"""The NPZ files of imitation, whose `indices` are the steps at which one episode ends and the next begins."""

import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np

from prefrl.episodes.arrays import Arrays, require_numbers
from prefrl.episodes.boundaries import at_time_limit
from prefrl.episodes.layout import Ending
from prefrl.errors import UsageError
from prefrl.formats.signature import Signature

logger = logging.getLogger(__name__)

NEEDED = ("obs", "acts", "indices")
_READ = (*NEEDED, "rews", "terminal")


class Indexed:
    """Reads the layout of imitation, in which each episode has one observation more than it has steps."""

    signature: Signature | None = None
    has_unit_actions = False

    def __init__(self, file: Arrays) -> None:
        self._file, self._arrays, self.path, self.close = file, file.arrays, file.path, file.close
        for name in filter(file.arrays.__contains__, _READ):
            require_numbers(file, name)
        if unread := sorted(file.arrays.keys() - _READ):
            logger.warning("%s: these are not read: %s.", self.path, ", ".join(unread))
        rows = {name: (*array.shape, 0)[0] for name, array in file.arrays.items()}
        self._starts = np.r_[0, np.ravel(file.arrays["indices"][...])].astype(int)
        self.lengths = np.diff(self._starts, append=rows["acts"])
        if (self.lengths < 1).any():
            raise UsageError(f"{self.path}: 'indices' must rise, and stay below the {rows['acts']} rows of 'acts'.")
        needed = {"obs": rows["acts"] + len(self.lengths), "rews": rows["acts"], "terminal": len(self.lengths)}
        for name in (name for name in needed if rows.get(name, needed[name]) != needed[name]):
            raise UsageError(
                f"{self.path}: {len(self.lengths)} episodes of {rows['acts']} steps in all need {needed[name]} rows "
                f"of '{name}', not {rows[name]}."
            )
        done = file.arrays["terminal"][:].ravel().astype(bool) if "terminal" in rows else False
        self._terminal = done & ~at_time_limit(self.lengths)

    def read(self, episode: int, start: int, stop: int) -> dict[str, np.ndarray]:
        low, high, arrays = int(self._starts[episode] + start), int(self._starts[episode] + stop), self._arrays
        columns = {"obs": arrays["obs"][low + episode : high + episode + 1], "action": arrays["acts"][low:high]}
        return {**columns, "true_reward": arrays["rews"][low:high].ravel()} if "rews" in arrays else columns

    def ending(self, episode: int) -> Ending:
        return "terminal" if self._terminal[episode] else "cut off"

    def timed_out(self, episode: int) -> bool:
        return not self._terminal[episode]

    def place(self, episode: int, step: int) -> str:
        return f"step {step} of episode {episode}"

    def reward_name(self, episode: int) -> str:
        return "rews"

    def write_with(self, rewards_of: Callable[[int], np.ndarray], path: Path) -> None:
        self._file.write_with({"rews": np.concatenate([rewards_of(x) for x in range(len(self.lengths))])}, path)
