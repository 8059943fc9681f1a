"""A kind of answer of one's own: the teacher names only the best of several clips.

prefrl train env=pendulum feedback._target_=examples.best_of.BestOf teacher._target_=examples.best_of.calmest
"""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from prefrl import Fragment, Kind


@dataclass
class BestOf(Kind):
    """The best clip has the mark 1, and the others have 0."""

    clips: int = 3

    def loss(self, returns: Tensor, terms: Tensor) -> Tensor:
        return -(terms * returns.log_softmax(dim=-1)).sum(dim=-1)


def calmest(*clips: Fragment) -> list[bool]:
    best = np.argmin([np.square(clip.actions).mean() for clip in clips])
    return [place == best for place in range(len(clips))]
