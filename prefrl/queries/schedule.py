"""How the label budget is spread over a run."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from prefrl.errors import UsageError, suggestion
from prefrl.targets import locate

Shape = Callable[[float], float]
"""A function from the share of the schedule that has passed to a rate of asking, in any unit."""

_SHAPES: dict[str, Shape] = {
    "constant": lambda t: 1.0,
    "hyperbolic": lambda t: 1 / (1 + t),
    "steep_hyperbolic": lambda t: 1 / (1 + 10 * t),
    "inverse_quadratic": lambda t: 1 / (1 + t**2),
}
_GRID = np.linspace(0, 1, 1025)
_SPACING = 1.5
"""The power by which the breaks between sittings grow, since an agent changes fastest early on."""


@dataclass
class Schedule:
    """Says how many labels are due after a number of steps. It is cumulative, and so ends on exactly `labels`."""

    labels: int
    steps: int
    warmup_steps: int
    initial: float
    """The share of the labels that is due after the warm-up."""
    until: float
    """The share of the steps by which all are due."""
    shape: str | Shape
    sittings: int | None = None
    """If given, labels fall due in so many batches. Each has those that `steady` spreads until the next begins."""
    begun: int = field(default=0, init=False)
    """The sittings up to this step count as begun, even if the run is not there yet."""

    def __post_init__(self) -> None:
        rate = _find(self.shape)
        rates = np.array([rate(t) for t in ((_GRID[:-1] + _GRID[1:]) / 2).tolist()], float)
        if not (np.isfinite(rates).all() and rates.min() >= 0 and rates.any()):
            raise UsageError("From 0 to 1, schedule.shape must return finite rates, none negative and not all zero.")
        totals = np.cumsum([0, *rates])
        self._shares = totals / totals[-1]
        self._span = self.until * self.steps - self.warmup_steps
        count = self.sittings or 0
        self._ends = [math.ceil(self.warmup_steps + self._span * (k / count) ** _SPACING) for k in range(1, count + 1)]

    def __call__(self, steps: int) -> int:
        steps = max(steps, self.begun)
        return self.steady(next((end for end in self._ends if end > steps), steps))

    def next_sitting(self, steps: int) -> int | None:
        """Returns the step after `steps` at which the next sitting begins, or None if none is to come."""
        return next((end for end in self._ends if end > steps and self(end) > self(steps)), None)

    def steady(self, steps: int) -> int:
        """Returns how many labels would be due if they were not gathered into sittings."""
        span = self._span
        progress = 1.0 if span <= 0 else np.interp((steps - self.warmup_steps) / span, _GRID, self._shares)
        first = min(self.labels, max(1, round(self.initial * self.labels)))
        return first + math.floor((self.labels - first) * progress)


def _find(shape: str | Shape) -> Shape:
    if callable(shape):
        return shape
    if "." in str(shape) and callable(found := locate(shape)):
        return found
    if shape not in _SHAPES:
        raise UsageError(
            f"schedule.shape must be one of {', '.join(_SHAPES)} or the import path of a function; "
            f"got {shape!r}.{suggestion(str(shape), _SHAPES)}"
        )
    return _SHAPES[shape]
