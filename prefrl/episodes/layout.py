"""What the reader needs to know about each way to store episodes, without importing that format's library."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Literal, Protocol

import numpy as np

from prefrl.formats.signature import Signature

Ending = Literal["terminal", "cut off", "unknown"]
"""`unknown` is an episode that was cut off, and whose last step has no stored next observation."""


class Layout(Protocol):
    path: Path
    lengths: np.ndarray
    """The number of steps in each episode."""
    signature: Signature | None
    """What the file says about its spaces, if anything."""
    has_unit_actions: bool
    """Whether it is laid out as a replay buffer of stable-baselines3, which scales Box actions to [-1, 1]."""

    def read(self, episode: int, start: int, stop: int) -> dict[str, np.ndarray]:
        """Returns these steps as they are stored, under the names `obs` or `obs.KEY`, `action` and `true_reward`."""

    def ending(self, episode: int) -> Ending: ...

    def timed_out(self, episode: int) -> bool:
        """Returns whether D4RL would flag the episode's last row in `timeouts`."""

    def place(self, episode: int, step: int) -> str:
        """Names a step as the user would find it in the file."""

    def reward_name(self, episode: int) -> str:
        """Returns the name under which the file has, or would have, an episode's rewards."""

    def write_with(self, rewards_of: Callable[[int], np.ndarray], path: Path) -> None:
        """Writes a copy in the same format, in which each episode has these rewards."""

    def close(self) -> None: ...


def folder_of(dataset_id: str) -> Path:
    return Path(os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari" / "datasets", dataset_id)


def minari_data(path: Path, dataset_id: str) -> Path | None:
    """Returns the folder with the files of the dataset that is at `path`, or else has this id."""
    return next(
        (x for x in (path / "data", path, folder_of(dataset_id) / "data") if (x / "metadata.json").is_file()), None
    )
