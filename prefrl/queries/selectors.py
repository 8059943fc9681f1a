"""Which pairs are worth a label."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

import numpy as np

from prefrl.core import Candidates, Comparisons, Fragment, Pair, Query, RewardModel

_SURE = 36.0
"""The log-odds at which a probability rounds to 1."""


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
        # No pair is more doubtful than that of a clip with itself, and none teaches less.
        queries = (to_queries([pairs[index]])[0] for index in self.order(reward.prefer(pairs)))
        return list(islice((x for x in queries if len({side.public for side in x.fragments}) > 1), count))

    def order(self, p_first: np.ndarray) -> np.ndarray:
        return np.argsort(-self.doubt(p_first), kind="stable")

    def doubt(self, p_first: np.ndarray) -> np.ndarray:
        """Turns (members, pairs) probabilities into (pairs,) scores, which rank as the entropy of their mean does."""
        return -np.abs(p_first.mean(axis=0) - 0.5)


class Disagreement(Entropy):
    """Chooses the pairs on which the members of the ensemble differ most (Christiano et al. 2017)."""

    def doubt(self, p_first: np.ndarray) -> np.ndarray:
        return p_first.std(axis=0)


class Auto(Disagreement):
    """Takes in turn the pairs on whose winner the members differ most, and those on whose gap in returns they do.

    The second kind shows play that the model has not seen, even if all members are sure of it, and wrong.
    A single member never disagrees, which leaves the pairs in the random order in which they were drawn.
    """

    def order(self, p_first: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            gaps = (np.log(p_first) - np.log1p(-p_first)).clip(-_SURE, _SURE)
        turns = np.stack([super().order(p_first), np.argsort(-gaps.std(axis=0), kind="stable")], axis=1)
        return np.array([*dict.fromkeys(turns.ravel().tolist())], int)
