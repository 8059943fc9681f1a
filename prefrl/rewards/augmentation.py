"""More to learn from than was labelled: crops and pseudo-labels (Park et al. 2022, SURF)."""

import math
from dataclasses import dataclass

import numpy as np

from prefrl.core import Candidates, Pair
from prefrl.rewards.ensemble import Ensemble


def crop(pair: Pair, share: float, rng: np.random.Generator) -> Pair:
    """Equally long windows of at least `share` of the steps, each from a place of its own."""
    if share == 1:
        return pair
    steps = len(pair[0])
    length = int(rng.integers(max(1, math.ceil(share * steps)), steps + 1))
    first, second = rng.integers(steps - length + 1, size=2).tolist()
    return pair[0].cut(first, first + length), pair[1].cut(second, second + length)


@dataclass
class PseudoLabels:
    """For each labelled pair, `ratio` unlabelled ones. Those that the model is sure of get its answer."""

    candidates: Candidates
    ratio: int
    confidence: float

    def draw(self, count: int, ensemble: Ensemble, rng: np.random.Generator) -> list[tuple[Pair, float]]:
        pairs = list(self.candidates.pairs(self.ratio * count, rng))
        guesses = zip(pairs, ensemble.prefer(pairs).mean(axis=0), strict=True)
        return [(pair, float(p > 0.5)) for pair, p in guesses if max(p, 1 - p) > self.confidence]
