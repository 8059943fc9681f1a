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
        """Each step is equally likely to be a fragment's middle, and the fragment is shifted to fit.

        Drawing among the places where it fits would all but hide the ends of episodes, which is
        often where the reward is.
        """
        episodes = list(self._episodes.values())
        spans = np.array([pieces[-1].start + len(pieces[-1]) - pieces[0].start for pieces in episodes])
        shortest, longest = self._lengths[0], min(self._lengths[1], spans.max(initial=0))
        if longest < shortest:
            return []
        pairs = []
        for length in rng.integers(shortest, longest + 1, count).tolist():
            sizes = np.where(spans >= length, spans, 0)
            ends = np.cumsum(sizes)
            draws = rng.integers(ends[-1], size=2)
            places = np.searchsorted(ends, draws, side="right")
            offsets = (draws - (ends - sizes)[places] - length // 2).clip(0, spans[places] - length)
            first, second = (_cut(episodes[places[side]], int(offsets[side]), length) for side in (0, 1))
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
