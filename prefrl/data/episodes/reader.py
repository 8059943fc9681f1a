"""Opens any file of episodes, checks all of it once, and then reads slices on demand."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from gymnasium import Space, spaces

from prefrl.core import Trajectory, from_columns
from prefrl.data.episodes.arrays import Arrays, Hdf5Arrays, NpzArrays
from prefrl.data.episodes.flat import Flat, column_of
from prefrl.data.episodes.layout import Layout
from prefrl.data.episodes.numbered import Numbered
from prefrl.data.sources import head_of
from prefrl.errors import UsageError, missing_extra
from prefrl.formats.signature import UNPREPARED, Signature, column_spaces, is_image, steps_within
from prefrl.sequences import join

_BLOCK_BYTES, _BLOCK_STEPS = 4 << 20, 16_384
_ANY_CHOICE = 100_000
"""The limit on the number of discrete actions that are told from the arrays."""


def open_episodes(location: str | Path, signature: Signature | None = None) -> "Episodes":
    """Without a `signature`, the spaces are those that the file names, or else they are told from its arrays."""
    path = Path(location).expanduser()
    layout = _file_layout(path) if path.is_file() else _minari_layout(path, str(location))
    try:
        return Episodes(layout, signature)
    except BaseException:
        layout.close()
        raise


def _file_layout(path: Path) -> Layout:
    head = head_of(path)
    if not head.startswith((b"PK", b"\x89HDF")):
        raise UsageError(f"{path} is cut off, or is not a file of episodes: it is neither NPZ nor HDF5.")
    if path.name == "main_data.hdf5" and path.with_name("metadata.json").exists():
        return _minari_layout(path.parent, str(path))
    file: Arrays = NpzArrays(path) if head.startswith(b"PK") else Hdf5Arrays(path)
    is_flat = any(column_of(name).startswith(("observations", "actions")) for name in file.arrays)
    return Flat(file) if is_flat else Numbered(file)


def _minari_layout(path: Path, name: str) -> Layout:
    if not (path.is_dir() or name.rpartition("-v")[2].isdigit()):
        raise UsageError(f"There is no file of episodes at {path}.")
    if not find_spec("minari"):
        raise missing_extra("A Minari dataset", "offline")
    from prefrl.data.episodes.minari_dataset import MinariEpisodes, folder_of

    for data in (path / "data", path, folder_of(name) / "data"):
        if (data / "metadata.json").is_file():
            return MinariEpisodes(data)
    advice = "" if path.is_dir() else f" To fetch one of that id, run: minari download {name}"
    raise UsageError(f"There is no Minari dataset at {path}, nor at {folder_of(name)}.{advice}")


@dataclass(frozen=True, slots=True)
class StoredEpisode:
    """Stands in for a whole `Trajectory` where only its length is needed until a fragment is cut."""

    source: "Episodes"
    episode: int
    start = 0

    def __len__(self) -> int:
        return int(self.source.lengths[self.episode])

    def cut(self, start: int, stop: int) -> Trajectory:
        return self.source.cut(self.episode, start, stop)


class Episodes:
    """The episodes of a file, in the form that agents see. A *row* counts steps from the start of the file."""

    def __init__(self, layout: Layout, signature: Signature | None) -> None:
        self.layout, self.path, self.lengths, self.close = layout, layout.path, layout.lengths, layout.close
        if not self.lengths.sum():
            raise UsageError(f"{self.path} has no episodes.")
        self.ends = np.cumsum(self.lengths)
        if signature and layout.signature:
            signature.require(layout.signature, self.path)
        self.signature = signature or layout.signature or _open_spaces(self._stored(0, 0, 1), self.path)
        self._block = min(max(1, steps_within(_BLOCK_BYTES, self.signature)), _BLOCK_STEPS)
        self.reward_sum = 0.0
        self.without_reward: int | None = None
        """The first episode that has no true rewards."""
        low, high = self._check_all()
        if not (signature or layout.signature):
            self.signature = replace(self.signature, action_space=_bounded(self.signature.action_space, low, high))

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[StoredEpisode]:
        return (StoredEpisode(self, episode) for episode in range(len(self)))

    def cut(self, episode: int, start: int, stop: int) -> Trajectory:
        found = self._read(episode, start, stop)
        parts = column_spaces(self.signature.observation_space)
        states = {name: column.astype(parts[name].dtype, copy=False) for name, column in found.states.items()}
        actions = found.actions.astype(self.signature.action_space.dtype, copy=False)
        return Trajectory(states, actions, found.privileged, episode, start)

    def episode_at(self, row: int) -> int:
        return int(self.ends.searchsorted(row, side="right"))

    def rows(self, first: int, stop: int) -> Trajectory:
        """Returns the steps of these rows, which may run on from one episode into the next."""
        pieces = []
        for episode in range(self.episode_at(first), self.episode_at(stop - 1) + 1):
            begins, length = int(self.ends[episode] - self.lengths[episode]), int(self.lengths[episode])
            pieces += [self.cut(episode, max(first - begins, 0), min(stop - begins, length))] if length else []
        states = [{name: column[:-1] for name, column in x.states.items()} for x in pieces[:-1]]
        privileged = join([x.privileged for x in pieces]) if self.without_reward is None else {}
        return Trajectory(join([*states, pieces[-1].states]), join([x.actions for x in pieces]), privileged)

    def blocks(self, episode: int) -> Iterator[tuple[int, int, int]]:
        """Yields the arguments of `cut` that cover an episode in pieces of a few megabytes at most."""
        length = int(self.lengths[episode])
        return ((episode, start, min(start + self._block, length)) for start in range(0, length, self._block))

    def fits_in(self, size: int) -> bool:
        return self.ends[-1] <= self._steps_within(size)

    def sample(self, size: int, rng: np.random.Generator) -> list[Trajectory]:
        """Returns all steps in order if they fit in `size` bytes, and otherwise random blocks that do."""
        blocks = [block for episode in range(len(self)) for block in self.blocks(episode)]
        if not self.fits_in(size):
            blocks = [blocks[place] for place in rng.permutation(len(blocks))]
            steps = np.cumsum([stop - start for _, start, stop in blocks])
            blocks = sorted(blocks[: max(1, int(steps.searchsorted(self._steps_within(size))))])
        return [self.cut(*block) for block in blocks]

    def _steps_within(self, size: int) -> int:
        return min(steps_within(size, self.signature), size // (8 * spaces.flatdim(self.signature.action_space) + 32))

    def _stored(self, episode: int, start: int, stop: int) -> dict[str, np.ndarray]:
        try:
            return self.layout.read(episode, start, stop)
        except OSError as error:
            raise UsageError(f"{self.path} is damaged near {self.layout.place(episode, start)} ({error}).") from None

    def _read(self, episode: int, start: int, stop: int) -> Trajectory:
        wanted = {**column_spaces(self.signature.observation_space), "action": self.signature.action_space}
        columns = self._stored(episode, start, stop)
        return Trajectory.from_arrays({k: _shaped(x, wanted[k]) if k in wanted else x for k, x in columns.items()})

    def _check_all(self) -> tuple[np.ndarray, np.ndarray]:
        """Refuses the first step that training would trip over. Returns the range of the actions."""
        low, high = np.array(np.inf), np.array(-np.inf)
        for block in (block for episode in range(len(self)) for block in self.blocks(episode)):
            steps = None
            try:
                steps = self._read(*block)
                self.signature.check(steps)
            except UsageError as error:
                place = self.layout.place(block[0], block[1] + _first_not_finite(steps))
                raise UsageError(f"{self.path}, {place}: {error}") from None
            low, high = np.minimum(low, steps.actions.min(axis=0)), np.maximum(high, steps.actions.max(axis=0))
            self.reward_sum += float(sum(column.sum() for column in steps.privileged.values()))
            if not steps.privileged and self.without_reward is None:
                self.without_reward = block[0]
        return low, high


def _first_not_finite(steps: Trajectory | None) -> int:
    columns = [*steps.states.values(), steps.actions, *steps.privileged.values()] if steps else []
    rows = [np.argwhere(~np.isfinite(column))[:1, 0] for column in columns if column.dtype.kind == "f"]
    return int(min(np.concatenate([[], *rows]), default=0))


def _shaped(column: np.ndarray, space: Space) -> np.ndarray:
    """Gives a column the layout of its space, where that is only another way to store the same numbers."""
    shape = space.shape or ()
    if is_image(space) and shape != column.shape[1:] == (*shape[1:], shape[0]):
        return np.moveaxis(column, -1, 1)
    if math.prod(shape) == math.prod(column.shape[1:]) and min(len(shape), column.ndim - 1) <= 1:
        column = column.reshape(len(column), *shape)
    if column.dtype.kind == "f" and not isinstance(space, spaces.Box) and (np.mod(column, 1) == 0).all():
        return column.astype(np.int64)
    return column


def _open_spaces(columns: dict[str, np.ndarray], path: Path) -> Signature:
    """Tells the spaces from one step. The range of the actions is left open until all have been seen."""
    parts: dict[str, Space] = {}
    for name in (name for name in columns if name.partition(".")[0] == "obs"):
        shape = columns[name].shape[1:]
        if columns[name].dtype == np.uint8 and len(shape) in (2, 3):
            channels_last = len(shape) == 3 and np.argmin(shape) != 0
            parts[name] = spaces.Box(0, 255, (shape[2], *shape[:2]) if channels_last else shape, np.uint8)
        else:
            parts[name] = spaces.Box(-np.inf, np.inf, shape or (1,), np.float32)
    if not parts:
        raise UsageError(f"{path} has {', '.join(columns)}, but no 'obs'.")
    observations, actions = from_columns(parts), columns["action"]
    chosen = actions.dtype.kind in "biu" and actions[0].size == 1
    return Signature(
        spaces.Dict(observations) if isinstance(observations, dict) else observations,
        spaces.Discrete(_ANY_CHOICE) if chosen else spaces.Box(-np.inf, np.inf, actions.shape[1:] or (1,), np.float32),
        UNPREPARED,
    )


def _bounded(space: Space, low: np.ndarray, high: np.ndarray) -> Space:
    """Returns the actions that were seen, or those from -1 to 1 if they all lie in there."""
    if isinstance(space, spaces.Discrete):
        return spaces.Discrete(max(int(high) + 1, 2))
    if low.min() >= -1 and high.max() <= 1:
        return spaces.Box(-1, 1, space.shape, np.float32)
    return spaces.Box(low.astype(np.float32), high.astype(np.float32))
