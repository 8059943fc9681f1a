"""Opens any file of episodes, checks all of it once, and then reads slices on demand."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from gymnasium import spaces

from prefrl.core import Trajectory
from prefrl.episodes.arrays import Arrays, Hdf5Arrays, NpzArrays
from prefrl.episodes.flat import Flat, column_of
from prefrl.episodes.indexed import NEEDED, Indexed
from prefrl.episodes.layout import Layout, folder_of, minari_data
from prefrl.episodes.numbered import Numbered
from prefrl.episodes.spaces import ActionTally, open_spaces, shaped
from prefrl.errors import UsageError, missing_extra
from prefrl.feedback.sources import head_of
from prefrl.formats.signature import UNPREPARED, Signature, column_spaces, outline, steps_within

logger = logging.getLogger(__name__)

_BLOCK_BYTES = 4 << 20
"""The most bytes of an episode that are read at a time."""
_BLOCK_STEPS = 16_384
"""The most steps of an episode that are read at a time."""


def open_episodes(location: str | Path, signature: Signature | None = None) -> "Episodes":
    """Opens a file of episodes. Without a `signature`, the spaces are those that it names or that its arrays imply."""
    path = Path(location).expanduser()
    layout = _file_layout(path, signature) if path.is_file() else _minari_layout(path, str(location), signature)
    try:
        return Episodes(layout, signature)
    except BaseException:
        layout.close()
        raise


def _file_layout(path: Path, signature: Signature | None) -> Layout:
    head = head_of(path)
    if not head.startswith((b"PK", b"\x89HDF")):
        raise UsageError(f"{path} is cut off, or is not a file of episodes: it is neither NPZ nor HDF5.")
    if path.name == "main_data.hdf5" and path.with_name("metadata.json").exists():
        return _minari_layout(path.parent, str(path), signature)
    file: Arrays = NpzArrays(path) if head.startswith(b"PK") else Hdf5Arrays(path)
    try:
        if file.arrays.keys() >= set(NEEDED):
            return Indexed(file)
        is_numbered = any(name.partition("/")[0].isdigit() for name in file.arrays)
        return Flat(file) if any(map(column_of, file.arrays)) and not is_numbered else Numbered(file)
    except BaseException:
        file.close()
        raise


def _minari_layout(path: Path, name: str, signature: Signature | None) -> Layout:
    if not (path.is_dir() or name.rpartition("-v")[2].isdigit()):
        raise UsageError(f"There is no file of episodes at {path}.")
    if not find_spec("minari"):
        raise missing_extra("A Minari dataset", "offline")
    from prefrl.episodes.minari_dataset import MinariEpisodes

    if data := minari_data(path, name):
        return MinariEpisodes(data, signature)
    advice = "" if path.is_dir() else f" To fetch one of that id, run: minari download {name}"
    raise UsageError(f"There is no Minari dataset at {path}, nor at {folder_of(name)}.{advice}")


@dataclass(frozen=True, slots=True)
class StoredEpisode:
    """Stands in for a whole `Trajectory` where only its length is needed until a fragment is cut."""

    source: "Episodes"
    episode: int
    start = 0
    void = False

    def __len__(self) -> int:
        return int(self.source.lengths[self.episode])

    @property
    def terminated(self) -> bool:
        return bool(self.source.terminated[self.episode])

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
        self.signature = signature or layout.signature or open_spaces(self._stored(0, 0, 1), self.path)
        self._block = min(max(1, steps_within(_BLOCK_BYTES, self.signature)), _BLOCK_STEPS)
        self.reward_sum, self.terminated = 0.0, np.zeros(len(self), bool)
        self.without_reward: int | None = None
        """The first episode that has no true rewards."""
        actions = self._check_all()
        self._guessed = not (signature or layout.signature)
        if self._guessed:
            self.signature = replace(self.signature, action_space=actions.space())
        box = self.signature.action_space
        self._unscales = layout.has_unit_actions and isinstance(box, spaces.Box) and actions.lie_within_one()
        if self._unscales and self._guessed:
            self.signature = replace(self.signature, native={"unit_actions": True})
            logger.warning("%s: a replay buffer scales its actions to [-1, 1]. env= gives them their units.", self.path)
        if not self._unscales and signature and signature.preprocessing != UNPREPARED:
            actions.require_bounds(self.path)

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[StoredEpisode]:
        return (StoredEpisode(self, episode) for episode in range(len(self)))

    def cut(self, episode: int, start: int, stop: int) -> Trajectory:
        found = self._read(episode, start, stop)
        parts = column_spaces(self.signature.observation_space)
        states = {name: column.astype(parts[name].dtype, copy=False) for name, column in found.states.items()}
        actions, space = found.actions, self.signature.action_space
        if self._unscales and isinstance(space, spaces.Box):
            actions = (space.high + space.low) / 2 + actions * (space.high - space.low) / 2
        actions, ends = (
            actions.astype(space.dtype, copy=False),
            self.terminated[episode] and stop == self.lengths[episode],
        )
        return Trajectory(states, actions, found.privileged, episode, start, terminated=bool(ends))

    def describe(self) -> str:
        """Says what was read, so that a wrong reading is seen before anything learns from it."""
        shortest, longest, signature = self.lengths.min(), self.lengths.max(), self.signature
        steps = f"{shortest:,}" if shortest == longest else f"{shortest:,} to {longest:,}"
        scaled = " They were scaled back from the [-1, 1] of a replay buffer." * self._unscales
        source = " These spaces were told from the arrays; env= gives those of a task." if self._guessed else scaled
        return (
            f"{self.path} has {len(self):,} episodes of {steps} steps, of which {self.terminated.sum():,} terminate. "
            f"Its observations are {outline(signature.observation_space)}, "
            f"and its actions {outline(signature.action_space)}." + source
        )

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
        return Trajectory.from_arrays({k: shaped(x, wanted[k]) if k in wanted else x for k, x in columns.items()})

    def _check_all(self) -> ActionTally:
        """Refuses the first step that training would trip over."""
        actions = ActionTally(self.signature.action_space)
        for block in (block for episode in range(len(self)) for block in self.blocks(episode)):
            steps = None
            try:
                steps = self._read(*block)
                self.signature.check(steps)
            except UsageError as error:
                place = self.layout.place(block[0], block[1] + _first_not_finite(steps))
                raise UsageError(f"{self.path}, {place}: {error}") from None
            actions.add(steps.actions)
            self.terminated[block[0]] |= block[1] == 0 and self.layout.ending(block[0]) == "terminal"
            self.reward_sum += float(sum(column.sum() for column in steps.privileged.values()))
            if not steps.privileged and self.without_reward is None:
                self.without_reward = block[0]
        return actions


def _first_not_finite(steps: Trajectory | None) -> int:
    columns = [*steps.states.values(), steps.actions, *steps.privileged.values()] if steps else []
    rows = [np.argwhere(~np.isfinite(column))[:1, 0] for column in columns if column.dtype.kind == "f"]
    return int(min(np.concatenate([[], *rows]), default=0))
