"""Recent play, from which fragments are cut."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from prefrl.core import Pair, Trajectory


class RecentPlay:
    """The last `window` steps, or the last round if that is longer.

    Pieces of one episode are stitched as they are cut, so a fragment may span several rollouts.
    `lengths` are the shortest and longest fragment, inclusive.
    """

    def __init__(self, lengths: tuple[int, int], window: int) -> None:
        self._lengths = lengths
        self._window = window
        self._steps = 0
        self._arrivals: deque[int] = deque()
        self._episodes: dict[int, deque[Trajectory]] = {}

    def add(self, trajectories: Sequence[Trajectory]) -> None:
        for piece in trajectories:
            self._episodes.setdefault(piece.episode, deque()).append(piece)
            self._arrivals.append(piece.episode)
            self._steps += len(piece)
        while len(self._arrivals) > len(trajectories):
            pieces = self._episodes[self._arrivals[0]]
            if self._steps - len(pieces[0]) < self._window:
                break
            self._steps -= len(pieces.popleft())
            episode = self._arrivals.popleft()
            if not pieces:
                del self._episodes[episode]

    def pairs(self, count: int, rng: np.random.Generator) -> list[Pair]:
        """Each place where a fragment fits is equally likely, and the sides of a pair differ."""
        episodes = list(self._episodes.values())
        spans = np.array([pieces[-1].start + len(pieces[-1]) - pieces[0].start for pieces in episodes])
        shortest, longest = self._lengths[0], min(self._lengths[1], spans.max(initial=0))
        if longest < shortest:
            return []
        pairs = []
        for length in rng.integers(shortest, longest + 1, count).tolist():
            places = np.maximum(spans - length + 1, 0)
            ends = np.cumsum(places)
            draws = rng.choice(ends[-1], 2, replace=ends[-1] < 2)
            first, second = (
                _cut(episodes[index], int(draw - ends[index] + places[index]), length)
                for draw, index in zip(draws, np.searchsorted(ends, draws, side="right"), strict=True)
            )
            pairs.append((first, second))
        return pairs


def _cut(pieces: deque[Trajectory], offset: int, length: int) -> Trajectory:
    start = pieces[0].start + offset
    stop = start + length
    return Trajectory.stitch(
        [
            piece.cut(max(start - piece.start, 0), min(stop - piece.start, len(piece)))
            for piece in pieces
            if piece.start < stop and start < piece.start + len(piece)
        ]
    )
