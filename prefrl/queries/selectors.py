"""Which pairs are worth a label."""

from collections.abc import Iterable

import numpy as np

from prefrl.core import Candidates, Comparisons, Fragment, Pair, Query, RewardModel


def to_queries(pairs: Iterable[Pair]) -> list[Query]:
    return [Query(Fragment.copy_of(first), Fragment.copy_of(second)) for first, second in pairs]


class Uniform:
    def select(
        self,
        candidates: Candidates,
        count: int,
        reward: RewardModel,
        dataset: Comparisons,
        rng: np.random.Generator,
    ) -> list[Query]:
        return to_queries(candidates.pairs(count, rng))
