"""A dataset of Minari, which its own library reads an episode at a time."""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import minari
import numpy as np

from prefrl.core import to_columns
from prefrl.envs.actions import lacks_bounds, standard_actions
from prefrl.envs.observations import Reading
from prefrl.episodes.arrays import replace_dataset
from prefrl.episodes.layout import Ending, folder_of
from prefrl.errors import UsageError
from prefrl.formats.signature import UNPREPARED, Signature, outline

_STATISTICS = ("sum", "mean", "std", "max", "min")
"""Minari's collector stores these of each episode's rewards, as `rewards_sum` and so on."""


class MinariEpisodes:
    has_unit_actions = False

    def __init__(self, data: Path, task: Signature | None) -> None:
        self.path, self._data = data.parent, data.absolute()
        with self._reading("its metadata"):
            self._dataset = dataset = minari.MinariDataset(self._data)
            about = dataset.storage.get_episode_metadata(range(dataset.total_episodes))
            self.lengths = np.array([entry["total_steps"] for entry in about], int)
        wanted = outline(task.observation_space) if task else None
        self._convert = Reading.like(dataset.observation_space, lambda space: outline(space) == wanted)
        self._convert.warn_of_left_out()
        # A task may have given bounds to actions that had none.
        actions = task.action_space if task and lacks_bounds(dataset.action_space) else dataset.action_space
        self.signature: Signature | None = Signature(self._convert.space, standard_actions(actions), UNPREPARED)
        self._episode = lru_cache(2)(self._load)

    def read(self, episode: int, start: int, stop: int) -> dict[str, np.ndarray]:
        data = self._episode(episode)
        columns = {name: column[start : stop + 1] for name, column in to_columns(data.observations).items()}
        actions = data.actions[start:stop] - getattr(self._dataset.action_space, "start", 0)
        return {**columns, "action": actions, "true_reward": data.rewards[start:stop]}

    def ending(self, episode: int) -> Ending:
        return "terminal" if self._episode(episode).terminations[-1] else "cut off"

    def timed_out(self, episode: int) -> bool:
        return bool(self._episode(episode).truncations[-1])

    def place(self, episode: int, step: int) -> str:
        return f"step {step} of episode {episode}"

    def reward_name(self, episode: int) -> str:
        return "rewards"

    def write_with(self, rewards_of: Callable[[int], np.ndarray], path: Path) -> None:
        """Copies the files and changes the rewards within them, since Minari would encode all else a second time."""
        metadata = json.loads((self._data / "metadata.json").read_bytes())
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.absolute().parent) as scratch:
            data = Path(scratch, "dataset", "data")
            # Without the permissions of the original, which may be read-only.
            for file in [x for x in self._data.rglob("*") if x.is_file()]:
                (copy := data / file.relative_to(self._data)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
            kind = metadata.get("data_format", "hdf5")
            rewards = (rewards_of(episode).astype(float) for episode in range(len(self.lengths)))
            _replace_in_hdf5(data, rewards) if kind == "hdf5" else _replace_in_tables(data, rewards, kind)
            if path.resolve().is_relative_to(root := folder_of("").resolve()):
                metadata["dataset_id"] = path.resolve().relative_to(root).as_posix()
                (data / "metadata.json").write_text(json.dumps(metadata))
            data.parent.rename(path)

    def close(self) -> None:
        self._episode.cache_clear()

    def _load(self, episode: int) -> Any:
        with self._reading(f"episode {episode}"):
            data = self._dataset[episode]
            return replace(data, observations=self._convert(data.observations, (len(data) + 1,)))

    @contextmanager
    def _reading(self, part: str) -> Iterator[None]:
        try:
            yield
        except (AssertionError, ImportError, KeyError, OSError, ValueError) as error:
            raise UsageError(f"Minari cannot read {part} in {self.path}, which may be cut off ({error}).") from None


def _replace_in_hdf5(data: Path, rewards: Iterable[np.ndarray]) -> None:
    import h5py

    with h5py.File(data / "main_data.hdf5", "r+", locking=False) as file:
        for episode, episode_rewards in enumerate(rewards):
            replace_dataset(group := file[f"episode_{episode}"], "rewards", episode_rewards)
            group.attrs.update(_statistics(episode_rewards, group.attrs))


def _replace_in_tables(data: Path, rewards: Iterable[np.ndarray], kind: str) -> None:
    """Rewrites the rewards in each episode's table, whose last row holds only the final observation."""
    import pyarrow.dataset

    for episode, episode_rewards in enumerate(rewards):
        about = data / str(episode) / "metadata.json"
        table = pyarrow.dataset.dataset(about.parent, format=kind, ignore_prefixes=["_", ".", about.name]).to_table()
        column = pyarrow.array(np.pad(episode_rewards, (0, len(table) - len(episode_rewards))))
        table = table.set_column(table.column_names.index("rewards"), "rewards", column)
        pyarrow.dataset.write_dataset(
            table, about.parent, format=kind, existing_data_behavior="overwrite_or_ignore", use_threads=False
        )
        stored = json.loads(about.read_bytes())
        about.write_text(json.dumps(stored | _statistics(episode_rewards, stored)))


def _statistics(rewards: np.ndarray, stored: Mapping[str, Any]) -> dict[str, float]:
    return {f"rewards_{x}": float(getattr(rewards, x)()) for x in _STATISTICS if f"rewards_{x}" in stored}
