"""Keeps a query from being put twice to a teacher whose answers cost time or money."""

import hashlib
from collections.abc import Iterable

import numpy as np

from prefrl.core import Candidates, Comparisons, Query, RewardModel, Selector

_DRAWS = 6


class Unasked:
    """Chooses again in the place of queries that the run has asked already, in any order.

    A killed run plays the same steps again, and a text task has only a few pairs for each prompt.
    """

    def __init__(self, selector: Selector, asked: Iterable[Query]) -> None:
        self._selector, self._asked = selector, set(map(_digest, asked))

    def select(
        self, candidates: Candidates, count: int, reward: RewardModel, dataset: Comparisons, rng: np.random.Generator
    ) -> list[Query]:
        chosen: list[Query] = []
        for draw in range(_DRAWS):
            for query in self._selector.select(candidates, (count - len(chosen)) << draw, reward, dataset, rng):
                if len(chosen) < count and (digest := _digest(query)) not in self._asked:
                    self._asked.add(digest)
                    chosen.append(query)
            if len(chosen) == count:
                break
        return chosen


def _digest(query: Query) -> bytes:
    return hashlib.sha256(b"".join(sorted(x.public for x in query.fragments))).digest()
