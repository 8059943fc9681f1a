"""Which pairs are worth a label."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from prefrl.core import Candidates, Comparisons, Fragment, Pair, Query, RewardModel


def to_queries(pairs: Iterable[Pair]) -> list[Query]:
    return [Query(Fragment.copy_of(first), Fragment.copy_of(second)) for first, second in pairs]


class Uniform:
    def select(
        self, candidates: Candidates, count: int, reward: RewardModel, dataset: Comparisons, rng: np.random.Generator
    ) -> list[Query]:
        return to_queries(candidates.pairs(count, rng))


@dataclass
class Entropy:
    """Draws `oversample` times as many pairs, and chooses those whose outcome the model is least sure of."""

    oversample: int

    def select(
        self, candidates: Candidates, count: int, reward: RewardModel, dataset: Comparisons, rng: np.random.Generator
    ) -> list[Query]:
        if not reward.version:  # An untrained model's doubts mean nothing.
            return to_queries(candidates.pairs(count, rng))
        pairs = candidates.pairs(self.oversample * count, rng)
        order = np.argsort(-self.doubt(reward.prefer(pairs)), kind="stable")
        return to_queries(pairs[index] for index in order[:count])

    def doubt(self, p_first: np.ndarray) -> np.ndarray:
        """Turns (members, pairs) probabilities into (pairs,) scores, which rank as the entropy of their mean does."""
        return -np.abs(p_first.mean(axis=0) - 0.5)


class Disagreement(Entropy):
    """Chooses the pairs on which the members of the ensemble differ most (Christiano et al. 2017)."""

    def doubt(self, p_first: np.ndarray) -> np.ndarray:
        return p_first.std(axis=0)


class Auto(Disagreement):
    """A single member never disagrees, which leaves the pairs in the random order in which they were drawn."""
