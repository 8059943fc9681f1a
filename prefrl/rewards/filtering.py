"""Leaves out the labels that are probably wrong (Cheng et al. 2024, RIME, equations 4 to 7)."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from prefrl.core import Comparison, is_share
from prefrl.feedback.orders import implied_pairs
from prefrl.formats.state import Stateful
from prefrl.rewards.ensemble import Ensemble

_ALPHA = 0.5
_BETA_MAX, _BETA_MIN, _BETA_DECAY = 3.0, 1.0, 1 / 30
_FLIP_ABOVE = 3 * math.log(10)


class NoiseFilter(Stateful):
    """Judges each label by its divergence from the model's prediction. The dataset is left as it is."""

    _STATE = ("_trusted",)

    def __init__(self) -> None:
        self._trusted: set[str] = set()

    def __call__(self, dataset: Sequence[Comparison], ensemble: Ensemble) -> Sequence[Comparison]:
        """Returns the trusted comparisons, and the pairs that are surely wrong with their labels flipped.

        Other answers are judged by the mean over the pairs that they imply.
        """
        comparisons, pairs = list(dataset), implied_pairs(dataset)
        places = {c.query.id: place for place, c in enumerate(comparisons)}
        owners = np.array([places[pair.query.id] for pair in pairs], int)
        each = _divergence(np.array([pair.p_first for pair in pairs], float), ensemble.predict(pairs))
        divergence = np.bincount(owners, each, len(places)) / np.bincount(owners, None, len(places)).clip(min=1)
        known = [c.query.id in self._trusted for c in comparisons]
        limit = math.inf
        if any(known):
            worst = max(divergence[known].max(), 1e-8)
            beta = max(_BETA_MIN, _BETA_MAX - _BETA_DECAY * ensemble.version)
            limit = min(-math.log(worst) + _ALPHA * worst + beta * divergence.std(), _FLIP_ABOVE)
        trusted = [comparisons[index] for index in np.flatnonzero(divergence <= limit)]
        wrong = [comparisons[index] for index in np.flatnonzero(divergence > max(limit, _FLIP_ABOVE))]
        self._trusted = {c.query.id for c in trusted}
        flipped = [replace(c, marks=c.marks[::-1]) for c in wrong if c.marks and is_share(c.marks)]
        return [*trusted, *flipped] or comparisons


def _divergence(labels: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    p, q = (np.stack([x, 1 - x]) for x in (labels, predicted))
    return (p * (np.log(p.clip(min=1e-12)) - np.log(q.clip(min=1e-12)))).sum(axis=0)
