"""Leaves out the labels that are probably wrong (Cheng et al. 2024, RIME, equations 4 to 7)."""

import math
from collections.abc import Sequence

import numpy as np

from prefrl.core import Comparison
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
        """Returns the trusted comparisons, and those that are surely wrong with their labels flipped."""
        comparisons = list(dataset)
        labels = np.array([c.p_first for c in comparisons], float)
        divergence = _divergence(labels, ensemble.predict(comparisons))
        known = [c.query.id in self._trusted for c in comparisons]
        limit = math.inf
        if any(known):
            worst = max(divergence[known].max(), 1e-8)
            beta = max(_BETA_MIN, _BETA_MAX - _BETA_DECAY * ensemble.version)
            limit = min(-math.log(worst) + _ALPHA * worst + beta * divergence.std(), _FLIP_ABOVE)
        trusted = [comparisons[index] for index in np.flatnonzero(divergence <= limit)]
        wrong = np.flatnonzero(divergence > max(limit, _FLIP_ABOVE))
        self._trusted = {c.query.id for c in trusted}
        return [*trusted, *(Comparison(comparisons[i].query, 1 - labels[i]) for i in wrong)] or comparisons


def _divergence(labels: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    p, q = (np.stack([x, 1 - x]) for x in (labels, predicted))
    return (p * (np.log(p.clip(min=1e-12)) - np.log(q.clip(min=1e-12)))).sum(axis=0)
