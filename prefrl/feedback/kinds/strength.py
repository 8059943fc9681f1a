"""Which of two clips is better, and by how much.

A grade says in which band the gap between the returns lies. Read as a probability, 0.75 would tie that gap to 1.1,
whatever the teacher meant, and a graded answer would then teach less than a plain one.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from torch import Tensor

from prefrl.feedback.kinds.kind import Choice, Sittings
from prefrl.feedback.kinds.pairs import Pairs
from prefrl.feedback.kinds.scale import NO_SCALE, band_loss, mirrored

_THRESHOLDS = (0.25, 1.0)
"""The gaps, in deviations of the returns, from which a simulated teacher says "a little" and "much"."""


@dataclass
class Strength(Pairs):
    learns = True
    choices: ClassVar[Mapping[str, Choice]] = {
        "A>>B": Choice((1.0, 0.0), "A is much better"),
        "A>B": Choice((0.75, 0.25), "A is a little better"),
        "A=B": Choice((0.5, 0.5), "equally good"),
        "B>A": Choice((0.25, 0.75), "B is a little better"),
        "B>>A": Choice((0.0, 1.0), "B is much better"),
    }
    _scale = NO_SCALE

    def calibrate(self, marks: np.ndarray, sittings: Sittings, returns: np.ndarray) -> None:
        self._scale = mirrored(_grades(marks), returns[..., 0] - returns[..., 1])

    def terms(self, marks: np.ndarray, sittings: Sittings) -> np.ndarray:
        return self._scale.bands(_grades(marks))

    def loss(self, returns: Tensor, terms: Tensor) -> Tensor:
        return band_loss(returns[..., 0] - returns[..., 1], terms[:, 0], terms[:, 1])

    def chance(self, returns: Tensor, terms: Tensor) -> Tensor:
        return terms[:, 2]

    def judge(self, seen: np.ndarray) -> float:
        gap = seen[0] - seen[1]
        return float(0.5 + np.sign(gap) * np.searchsorted(_THRESHOLDS, abs(gap)) / 4)


def _grades(marks: np.ndarray) -> np.ndarray:
    """Returns the gap between the two marks, rounded so that 0.9 and 0.1 are exactly opposite grades."""
    return (marks[:, 0] - marks[:, 1]).round(6)
