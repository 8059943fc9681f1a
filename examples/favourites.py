"""A selector of one's own.

prefrl train env=pendulum queries._target_=examples.favourites.Favourites +queries.pool=5,20 -m
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from prefrl import Fragment, Query


@dataclass
class Favourites:
    """Asks about the pairs that the model rates highest: if those are bad, the agent is being misled."""

    pool: int = 10

    def select(self, candidates: Any, count: int, reward: Any, dataset: Any, rng: np.random.Generator) -> list[Query]:
        pairs = candidates.pairs(self.pool * count, rng)
        if reward.version:  # It is 0 until the first fit.
            pairs = sorted(pairs, key=lambda pair: -reward.score(pair).mean())
        return [Query(Fragment.copy_of(first), Fragment.copy_of(second)) for first, second in pairs[:count]]
