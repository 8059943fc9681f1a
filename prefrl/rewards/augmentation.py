"""Crops and pseudo-labels, which give the networks more examples than were labelled (Park et al. 2022, SURF)."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from prefrl.core import Candidates, Pair
from prefrl.feedback.likelihood import Guess
from prefrl.rewards.ensemble import Ensemble
from prefrl.sequences import position_ids, segment_sum


@dataclass(frozen=True)
class Crops:
    """Trains on `count` windows of each fragment (Hu et al. 2024, QPA), which keep at least `share` of its steps.

    The windows of a query's fragments are equally long, and each comes from a place of its own.
    """

    share: float
    count: int

    def returns(
        self, rewards: Tensor, lengths: list[int], clips: list[int], discount: float, rng: np.random.Generator
    ) -> Tensor:
        """Returns the windows' (count, fragments) returns. Each is a mask over one pass on the whole fragment.

        `rewards` has the shape (steps,), and holds the fragments end to end. `clips` says how many each query has.
        """
        steps = np.array(lengths)[np.cumsum(clips) - clips]
        sizes = rng.integers(np.maximum(1, np.ceil(self.share * steps)), steps + 1, (self.count, len(steps)))
        sizes = sizes.repeat(clips, axis=1)
        starts = rng.integers(np.array(lengths) - sizes + 1)
        inside = position_ids(lengths) - starts.repeat(lengths, axis=1)
        masks = np.where((inside >= 0) & (inside < sizes.repeat(lengths, axis=1)), discount ** inside.clip(min=0), 0)
        returns = segment_sum((torch.as_tensor(masks).to(rewards) * rewards).flatten(), lengths * self.count)
        return returns.view(self.count, -1)


@dataclass
class PseudoLabels:
    """Draws `ratio` unlabelled pairs for each labelled one. Those that the model is sure of get its answer."""

    candidates: Candidates
    ratio: int
    confidence: float

    def draw(self, count: int, ensemble: Ensemble, rng: np.random.Generator) -> list[tuple[Pair, Guess]]:
        pairs = list(self.candidates.pairs(self.ratio * count, rng))
        guesses = zip(pairs, ensemble.prefer(pairs).mean(axis=0), strict=True)
        return [
            (pair, Guess((float(p > 0.5), float(p <= 0.5)))) for pair, p in guesses if max(p, 1 - p) > self.confidence
        ]
