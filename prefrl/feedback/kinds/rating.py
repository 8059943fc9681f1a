"""A mark for one clip.

Each author has thresholds of their own, as one person's 3 is another's 4. They are learned anew for each sitting, since
a teacher grows stricter as the agent improves.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from torch import Tensor

from prefrl.core import Marks
from prefrl.feedback.kinds.kind import Choice, Kind, Sittings, require_clips
from prefrl.feedback.kinds.scale import NO_SCALE, Scale, band_loss

_THRESHOLDS = (-0.84, -0.25, 0.25, 0.84)
"""A simulated teacher's thresholds, in deviations from the usual return. Each mark gets 20% of normal returns."""


@dataclass
class Rating(Kind):
    clips: int = 1
    absolute = learns = True
    choices: ClassVar[Mapping[str, Choice]] = {
        str(mark): Choice((float(mark),), caption)
        for mark, caption in enumerate(("very poor", "poor", "fair", "good", "very good"), 1)
    }
    _scales: dict[Hashable, Scale] = field(default_factory=dict, init=False)

    def calibrate(self, marks: np.ndarray, sittings: Sittings, returns: np.ndarray) -> None:
        self._scales = {sitting: Scale(marks[rows, 0], returns[:, rows]) for sitting, rows in _rows(sittings).items()}

    def terms(self, marks: np.ndarray, sittings: Sittings) -> np.ndarray:
        bands = np.empty((len(marks), 3))
        for sitting, rows in _rows(sittings).items():
            bands[rows] = self._scales.get(sitting, NO_SCALE).bands(marks[rows, 0])
        return bands

    def loss(self, returns: Tensor, terms: Tensor) -> Tensor:
        return band_loss(returns[..., 0], terms[:, 0], terms[:, 1])

    def chance(self, returns: Tensor, terms: Tensor) -> Tensor:
        return terms[:, 2]

    def checked(self, marks: Marks) -> Marks:
        return require_clips(self, marks)

    def judge(self, seen: np.ndarray) -> int:
        return 1 + int(np.searchsorted(_THRESHOLDS, seen[0]))


def _rows(sittings: Sittings) -> dict[Hashable, list[int]]:
    rows = defaultdict(list)
    for row, sitting in enumerate(sittings):
        rows[sitting].append(row)
    return rows
