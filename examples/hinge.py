"""A loss of one's own.

prefrl train env=pendulum reward.loss._target_=examples.hinge.Hinge +reward.loss.margin=2
"""

from dataclasses import dataclass

from torch import Tensor


@dataclass
class Hinge:
    """Asks that the preferred fragment's return exceed the other's by `margin`, and by no more."""

    margin: float = 1.0

    def __call__(self, first: Tensor, second: Tensor, p_first: Tensor) -> Tensor:
        gap = first - second
        return p_first * (self.margin - gap).relu() + (1 - p_first) * (self.margin + gap).relu()
