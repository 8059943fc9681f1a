"""A dataset of Minari, which its own library reads an episode at a time."""

import json
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import minari
import numpy as np
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from prefrl.core import to_columns
from prefrl.data.episodes.layout import Ending
from prefrl.envs.standard import standard_spaces
from prefrl.errors import UsageError
from prefrl.formats.signature import UNPREPARED, Signature, column_spaces

_WRITTEN_ANEW = ("total_episodes", "total_steps", "dataset_size")


def folder_of(dataset_id: str) -> Path:
    """Returns where Minari keeps the dataset of this id."""
    return Path(os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari" / "datasets", dataset_id)


class MinariEpisodes:
    def __init__(self, data: Path) -> None:
        self.path, self._data = data.parent, data.absolute()
        with self._reading("its metadata"):
            self._dataset = dataset = minari.MinariDataset(self._data)
            self._about = list(dataset.storage.get_episode_metadata(range(dataset.total_episodes)))
            self.lengths = np.array([about["total_steps"] for about in self._about], int)
        observations, actions = standard_spaces(dataset.observation_space, dataset.action_space)
        self.signature: Signature | None = Signature(observations, actions, UNPREPARED)
        self._episode = lru_cache(2)(self._load)

    def read(self, episode: int, start: int, stop: int) -> dict[str, np.ndarray]:
        own, parts = self._episode(episode), column_spaces(self._dataset.observation_space)
        states = to_columns(own.observations)
        columns = {name: states[name][start : stop + 1] - getattr(x, "start", 0) for name, x in parts.items()}
        actions = own.actions[start:stop] - getattr(self._dataset.action_space, "start", 0)
        return {**columns, "action": actions, "true_reward": own.rewards[start:stop]}

    def ending(self, episode: int) -> Ending:
        return "terminal" if self._episode(episode).terminations[-1] else "cut off"

    def place(self, episode: int, step: int) -> str:
        return f"step {step} of episode {episode}"

    def reward_name(self, episode: int) -> str:
        return "rewards"

    def write_with(self, rewards_of: Callable[[int], np.ndarray], path: Path) -> None:
        old = json.loads((self._data / "metadata.json").read_bytes())
        inside = path.resolve().is_relative_to(root := folder_of("").resolve())
        name = path.resolve().relative_to(root).as_posix() if inside else old["dataset_id"]
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.absolute().parent) as scratch:
            (partial := Path(scratch, "dataset")).mkdir()
            spaces = self._dataset.observation_space, self._dataset.action_space
            jpeg = {"jpeg_encoding": old.get("jpeg_encoding", False)}
            storage = MinariStorage.new(partial / "data", *spaces, data_format=old["data_format"], **jpeg)
            storage.update_episodes(self._copy(episode, rewards_of(episode)) for episode in range(len(self.lengths)))
            metadata = json.loads((partial / "data/metadata.json").read_bytes())
            metadata |= {key: value for key, value in old.items() if key not in _WRITTEN_ANEW}
            (partial / "data/metadata.json").write_text(json.dumps({**metadata, "dataset_id": name}))
            partial.rename(path)

    def close(self) -> None:
        self._episode.cache_clear()

    def _copy(self, episode: int, rewards: np.ndarray) -> EpisodeBuffer:
        about = {name: self._about[episode].get(name) for name in ("seed", "options")}
        own = {name: getattr(self._episode(episode), name) for name in ("observations", "actions", "infos")}
        flags = {name: getattr(self._episode(episode), name) for name in ("terminations", "truncations")}
        return EpisodeBuffer(id=episode, rewards=rewards.astype(float).tolist(), **about, **own, **flags)

    def _load(self, episode: int) -> Any:
        with self._reading(f"episode {episode}"):
            return self._dataset[episode]

    @contextmanager
    def _reading(self, part: str) -> Iterator[None]:
        try:
            yield
        except (AssertionError, ImportError, KeyError, OSError, ValueError) as error:
            raise UsageError(f"Minari cannot read {part} in {self.path}, which may be cut off ({error}).") from None
