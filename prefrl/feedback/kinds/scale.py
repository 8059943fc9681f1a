"""The thresholds between a teacher's grades, for a cumulative logit model (McCullagh 1980)."""

import numpy as np
from torch import Tensor
from torch.nn.functional import softplus

_FAR = 1e4
"""The log-odds that stand in for infinity at the open ends of a scale."""
_QUANTILES = (np.arange(256) + 0.5) / 256
"""The quantiles by which the predicted values are summarised."""
_TAIL = np.arange(1.0, 9.0)
"""The distances, in log-odds, at which the grid continues beyond the lowest and the highest value."""


class Scale:
    """Puts the thresholds where the model predicts each grade as often as it was given.

    Only the order of the grades counts, so there may be any number of them. `predicted` has any shape, and holds
    draws of the values that were graded. The teacher sees each with logistic noise.
    """

    def __init__(self, grades: np.ndarray, predicted: np.ndarray) -> None:
        self._grades, ordered = np.sort(grades), np.sort(predicted, axis=None)
        values = ordered[(_QUANTILES * len(ordered)).astype(int)]
        self._grid = np.r_[values[0] - _TAIL[::-1], values[::4], values[-1], values[-1] + _TAIL]
        self._below = (1 + np.tanh((self._grid[:, None] - values) / 2).mean(axis=1)) / 2

    def bands(self, grades: np.ndarray) -> np.ndarray:
        """Returns, as (grades, 3), the lowest and the highest value that gets each grade, and its share of them all."""
        ranks = np.stack([self._grades.searchsorted(grades), self._grades.searchsorted(grades, "right") + 1], axis=1)
        shares = ranks / (len(self._grades) + 1)  # The grade counts as given once more, so no band is empty.
        return np.c_[np.interp(shares, self._below, self._grid, -_FAR, _FAR), shares[:, 1] - shares[:, 0]]


def mirrored(grades: np.ndarray, gaps: np.ndarray) -> Scale:
    """Returns the scale of grades around 0 that say by how much one clip is better, whichever side it is on."""
    return Scale(np.r_[grades, -grades], np.r_[gaps.ravel(), -gaps.ravel()])


NO_SCALE = Scale(np.zeros(0), np.zeros(1))
"""The scale of a teacher of whom nothing is known. Each of its bands holds every value."""


def band_loss(values: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Returns the negative log-probability that a value with logistic noise lies between two thresholds."""
    return softplus(values - high) + softplus(low - values) - (-(low - high).clamp(max=-1e-3).expm1()).log()
