"""Brings back the queries that a killed run had answered after its last checkpoint."""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from prefrl.core import Candidates, Comparison, Comparisons, Query, RewardModel, Selector


@dataclass
class Repeating:
    """Puts stored queries in the place of new ones, each at the point of the run at which it was first asked.

    The selector still chooses, so that every random stream moves as it did. Where the play repeats too, the run then
    ends with the weights of an unbroken one.
    """

    selector: Selector
    ahead: dict[str, Comparison]
    """By id, oldest first. Whoever records the answers takes them out."""

    def select(
        self, candidates: Candidates, count: int, reward: RewardModel, dataset: Comparisons, rng: np.random.Generator
    ) -> list[Query]:
        chosen = list(self.selector.select(candidates, count, reward, dataset, rng))[:count]
        stored = [comparison.query for comparison in islice(self.ahead.values(), len(chosen))]
        return stored + chosen[len(stored) :]
