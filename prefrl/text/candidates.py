"""Pairs of whole conversations that began with the same prompt."""

from collections import deque
from collections.abc import Sequence
from itertools import combinations, groupby

import numpy as np

from prefrl.core import Fragment, Pair, Query, Trajectory
from prefrl.formats.state import Stateful


class Siblings(Stateful):
    """The forks of the last `window` steps, or of the last round if that is longer."""

    _STATE = ("_groups",)

    def __init__(self, window: int) -> None:
        self._window = window
        self._groups: deque[list[Trajectory]] = deque()

    def add(self, trajectories: Sequence[Trajectory]) -> None:
        new = [list(forks) for _, forks in groupby(trajectories, lambda x: x.episode)]
        self._groups.extend(new)
        steps = sum(len(fork) for forks in self._groups for fork in forks)
        while len(self._groups) > len(new) and steps > self._window:
            steps -= sum(map(len, self._groups.popleft()))

    def pairs(self, count: int, rng: np.random.Generator) -> list[Pair]:
        """Draws pairs, none of them twice in one call, and none whose sides say the same."""
        pairs = [(a, b) for forks in self._groups for a, b in combinations(forks, 2) if a.messages != b.messages]
        return [pairs[place] for place in rng.permutation(len(pairs))[: max(count, 0)]]

    def latest(self, steps: int) -> Trajectory | None:
        """Returns the newest conversation, which is shown whole however many `steps` it has."""
        return self._groups[-1][-1] if self._groups else None

    def beside(self, query: Query) -> list[Fragment]:
        """Returns the query's conversations, and then the other forks of their prompt. No two say the same."""
        fragments, said = list(query.fragments), [x.messages for x in query.fragments]
        for fork in next((forks for forks in self._groups if any(x.messages == said[0] for x in forks)), ()):
            if fork.messages not in said:
                fragments.append(Fragment.copy_of(fork))
                said.append(fork.messages)
        return fragments
