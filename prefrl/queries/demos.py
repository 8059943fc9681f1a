"""Demonstrations beside the agent's play (Ibarz et al. 2018)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from prefrl.core import Candidates, Comparison, Pair, Trajectory
from prefrl.queries.candidates import FixedPlay
from prefrl.queries.selectors import to_queries


@dataclass(frozen=True)
class Demos:
    play: FixedPlay
    share: float
    preferred: int
    seed: int


class WithDemos:
    """Candidates of which each side is a demonstration with probability `demos.share`.

    As soon as there is play to compare with, `store` gets `demos.preferred` comparisons that a
    demonstration wins. Later play may be as good, so it is never judged without asking.
    """

    def __init__(self, play: Candidates, demos: Demos, store: Callable[[Sequence[Comparison]], None]) -> None:
        self.play, self.demos, self.share, self.preferred = play, demos.play, demos.share, demos.preferred
        self.store, self.rng = store, np.random.default_rng(demos.seed)

    def add(self, trajectories: Sequence[Trajectory]) -> None:
        self.play.add(trajectories)
        while pairs := self.play.pairs(min(self.preferred, 128), self.rng):
            queries = to_queries((self._demo(played, self.rng), played) for played, _ in pairs)
            self.store([Comparison(query, 1.0) for query in queries])
            self.preferred -= len(queries)

    def pairs(self, count: int, rng: np.random.Generator) -> list[Pair]:
        def side(played: Trajectory) -> Trajectory:
            return self._demo(played, rng) if rng.random() < self.share else played

        return [(side(first), side(second)) for first, second in self.play.pairs(count, rng)]

    def _demo(self, like: Trajectory, rng: np.random.Generator) -> Trajectory:
        return self.demos.draw([len(like)], rng)[0]
