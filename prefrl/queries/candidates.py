"""The play from which fragments are cut."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from prefrl.core import Pair, Trajectory
from prefrl.envs.camera import pack_render_states, unpack_render_states
from prefrl.formats.state import Stateful
from prefrl.sequences import join

_ENDINGS = 0.17
"""At least this share of the fragments shows an ending, where there are any. About three pairs in ten then have one."""


class RecentPlay(Stateful):
    """The last `window` steps, or the last round if that is longer.

    Pieces of one episode are stitched as they are cut, so a fragment may span several rollouts. One that runs
    over an ending is padded with the absorbing state.
    `lengths` are the shortest and longest fragment, inclusive.
    """

    _STATE: ClassVar[tuple[str, ...]] = ("_steps", "_arrivals", "_episodes", "_spans")

    def __init__(self, lengths: tuple[int, int], window: int) -> None:
        self._lengths = lengths
        self._window = window
        self._steps = 0
        self._arrivals: deque[int] = deque()
        self._episodes: dict[int, deque[Trajectory]] = {}
        self._spans = np.zeros(0, int)

    def add(self, trajectories: Sequence[Trajectory]) -> None:
        real = [piece for piece in trajectories if not piece.void]
        for piece in real:
            self._episodes.setdefault(piece.episode, deque()).append(piece)
            self._arrivals.append(piece.episode)
            self._steps += len(piece)
        while len(self._arrivals) > max(len(real), 1):
            pieces = self._episodes[self._arrivals[0]]
            if self._steps - len(pieces[0]) < self._window:
                break
            self._steps -= len(pieces.popleft())
            episode = self._arrivals.popleft()
            if not pieces:
                del self._episodes[episode]
        self._spans = np.array([x[-1].start + len(x[-1]) - x[0].start for x in self._episodes.values()], int)

    @property
    def longest(self) -> int:
        """The longest fragment that could be cut."""
        return self._lengths[1] if self._terminated().any() else int(self._spans.max(initial=0))

    def _terminated(self) -> np.ndarray:
        return np.array([pieces[-1].terminated for pieces in self._episodes.values()], bool)

    def pairs(self, count: int, rng: np.random.Generator) -> Sequence[Pair]:
        shortest, longest = self._lengths[0], min(self._lengths[1], self.longest)
        if longest < shortest:
            return []
        sides = self._views(rng.integers(shortest, longest + 1, count).repeat(2), rng)
        return _Pairs(list(zip(sides[::2], sides[1::2], strict=True)))

    def draw(self, lengths: Sequence[int] | np.ndarray, rng: np.random.Generator) -> list[Trajectory]:
        return [Trajectory.stitch(views) for views in self._views(lengths, rng)]

    def _views(self, lengths: Sequence[int] | np.ndarray, rng: np.random.Generator) -> list[list[Trajectory]]:
        """Draws fragments. Each step is equally likely to be the middle of one, which is then shifted to fit.

        Drawing among the places where it fits would all but hide the ends of episodes, which is
        often where the reward is.
        """
        episodes, terminated, fragments = list(self._episodes.values()), self._terminated(), []
        for length in map(int, lengths):
            if terminated.any() and rng.random() < _ENDINGS:
                place = int(rng.choice(np.flatnonzero(terminated)))
                offset = self._spans[place] - rng.integers(1, length + 1)
            else:
                ends = np.cumsum(np.where(terminated | (self._spans >= length), self._spans, 0))
                middle = int(rng.integers(ends[-1]))
                place = int(ends.searchsorted(middle, side="right"))
                offset = middle - (ends[place] - self._spans[place]) - length // 2
                offset = offset if terminated[place] else min(offset, self._spans[place] - length)
            fragments.append(_cut(episodes[place], max(int(offset), 0), length))
        return fragments


class FixedPlay(RecentPlay):
    """Whole episodes, which may stay in their file until a fragment is cut. The agent's play never joins them."""

    _STATE = ()

    def __init__(self, lengths: tuple[int, int], episodes: Iterable[Any]) -> None:
        super().__init__(lengths, 0)
        super().add(list(episodes))

    def add(self, trajectories: Sequence[Trajectory]) -> None:
        pass


class FilmedPlay(RecentPlay):
    """Holds only the steps that can be rendered. `live` says whether their render states are frames."""

    def __init__(self, lengths: tuple[int, int], window: int, live: bool) -> None:
        super().__init__(lengths, window)
        self._live = live

    def latest(self, steps: int) -> Trajectory | None:
        """Returns the last `steps` steps of the newest episode that has so many or has ended, or of the longest."""
        newest_first = [self._episodes[episode] for episode in dict.fromkeys(reversed(self._arrivals))]
        spans = [sum(map(len, pieces)) for pieces in newest_first]
        for pieces, span in zip(newest_first, spans, strict=True):
            if pieces[-1].terminated or span >= min(steps, max(spans)):
                return Trajectory.stitch(_cut(pieces, max(span - steps, 0), min(span, steps)))
        return None

    def state_dict(self) -> dict[str, Any]:
        render_states = {
            key: pack_render_states(join([x.render_states for x in pieces])) for key, pieces in self._episodes.items()
        }
        return {**super().state_dict(), "live": self._live, "render_states": render_states}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Starts empty if the play was filmed in the other way."""
        if state["live"] is not self._live:
            return
        super().load_state_dict(state)
        for episode, pieces in self._episodes.items():
            render_states = np.split(
                unpack_render_states(state["render_states"][episode]), np.cumsum([len(x) for x in pieces])[:-1]
            )
            self._episodes[episode] = deque(
                replace(x, render_states=filmed) for x, filmed in zip(pieces, render_states, strict=True)
            )

    def add(self, trajectories: Sequence[Trajectory]) -> None:
        # Copies, as a view would keep the unfilmed environments' part of its rollout alive too.
        filmed = (piece for piece in trajectories if piece.render_states is not None)
        super().add([replace(x, states={key: column.copy() for key, column in x.states.items()}) for x in filmed])


@dataclass(frozen=True)
class _Pairs(Sequence[Pair]):
    """Stitching copies, so it waits until a pair is read. Many pairs then take the memory of one."""

    _views: list[tuple[list[Trajectory], list[Trajectory]]]

    def __len__(self) -> int:
        return len(self._views)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return _Pairs(self._views[index])
        first, second = self._views[index]
        return Trajectory.stitch(first), Trajectory.stitch(second)


def _cut(pieces: deque[Trajectory], offset: int, length: int) -> list[Trajectory]:
    start = pieces[0].start + offset
    stop = start + length
    *views, last = (
        piece.cut(max(start - piece.start, 0), min(stop - piece.start, len(piece)))
        for piece in pieces
        if piece.start < stop and start < piece.start + len(piece)
    )
    missing = stop - last.start - len(last)
    return [*views, last.padded(missing) if missing else last]
