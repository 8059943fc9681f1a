"""How the label budget is spread over a run."""

import math
from collections.abc import Callable
from dataclasses import dataclass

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

    def __post_init__(self) -> None:
        rate = _find(self.shape)
        rates = np.array([rate(t) for t in ((_GRID[:-1] + _GRID[1:]) / 2).tolist()], float)
        if not (np.isfinite(rates).all() and rates.min() >= 0 and rates.any()):
            raise UsageError("From 0 to 1, schedule.shape must return finite rates, none negative and not all zero.")
        totals = np.cumsum([0, *rates])
        self._shares = totals / totals[-1]

    def __call__(self, steps: int) -> int:
        span = self.until * self.steps - self.warmup_steps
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
