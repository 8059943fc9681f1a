"""Estimates how often the teacher errs, from predictions that were made without knowing the answers."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from prefrl.formats.state import Stateful

_RATES = np.linspace(0.0025, 0.4975, 100)
"""The grid of flip rates, as shares of the answers, on which the posterior is evaluated."""
_LOG_PRIOR = 8 * np.log1p(-_RATES)
"""A Beta(1, 9) prior, whose mean is 10%."""
_SHARPNESSES = 2.0 ** np.arange(-1.0, 2.1, 0.5)
"""The factors on a model's log-odds that are tried, since its forecasts are seldom calibrated."""
REMEMBERED = 500
"""The teacher is judged by this many of the latest answers."""


def flip_rate(agreement: np.ndarray) -> float:
    """Returns the posterior mean of the share of flipped answers.

    `agreement` has the shape (hypotheses, answers). It holds the probability that a model gave to each answer, had the
    teacher made no mistakes, under each of several equally plausible hypotheses. A flip is as likely where the model
    is sure as where it is not, and that is what tells it from the model's own errors.
    """
    rates = _RATES[:, None, None]
    log_p = np.log((1 - rates) * agreement + rates * (1 - agreement)).sum(axis=2) + _LOG_PRIOR[:, None]
    weights = np.exp(log_p - log_p.max()).sum(axis=1)
    return float(weights @ _RATES / weights.sum())


def agreement(forecasts: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns the probability that (pairs,) forecasts of `p_first` gave to the answers. Ties are left out."""
    return np.where(labels > 0.5, forecasts, 1 - forecasts)[labels != 0.5]


class TeacherEstimate(Stateful):
    """The share of the teacher's answers that are ties, and the share of the others that are flipped."""

    _STATE = ("flip_rate", "_agreement", "_ties")

    def __init__(self) -> None:
        self.flip_rate = flip_rate(np.empty((1, 0)))
        self._agreement: deque[float] = deque(maxlen=REMEMBERED)
        self._ties: deque[bool] = deque(maxlen=REMEMBERED)

    @property
    def tie_share(self) -> float:
        return sum(self._ties) / max(len(self._ties), 1)

    def note_labels(self, labels: Sequence[float | None]) -> None:
        self._ties.extend(label == 0.5 for label in labels)

    def note_forecasts(self, forecasts: np.ndarray, labels: np.ndarray) -> None:
        """Adds a network's forecasts for new answers."""
        self._agreement.extend(agreement(forecasts, labels).tolist())
        self.flip_rate = flip_rate(_sharpened(np.array(self._agreement), _SHARPNESSES))

    def judge_by(self, agreements: np.ndarray) -> None:
        """Takes a posterior's probability of each answer given all the others, where chance is a half.

        One that expects too few flips turns unsure to explain the rest, and would so confirm its own mistake.
        """
        self.flip_rate = flip_rate(_sharpened(agreements, _SHARPNESSES[_SHARPNESSES >= 1]))


def _sharpened(probabilities: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Returns the (factors, answers) probabilities whose log-odds are these multiples of the given ones."""
    kept = probabilities.astype(float).clip(1e-9, 1 - 1e-9)
    return (1 + np.tanh(factors[:, None] * np.log(kept / (1 - kept)) / 2)) / 2
