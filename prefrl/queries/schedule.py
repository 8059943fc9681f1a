"""How the label budget is spread over a run."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Schedule:
    """Steps played to labels due. Being cumulative, it ends on exactly `labels`."""

    labels: int
    steps: int
    warmup_steps: int
    initial: float
    """The share of the labels that is due after the warm-up."""
    until: float
    """The share of the steps by which all are due."""

    def __call__(self, steps: int) -> int:
        span = self.until * self.steps - self.warmup_steps
        progress = 1.0 if span <= 0 else min(max(steps - self.warmup_steps, 0) / span, 1.0)
        first = min(self.labels, max(1, round(self.initial * self.labels)))
        return first + math.floor((self.labels - first) * progress)
