"""The spaces of recorded steps: told from their arrays, or held against those of a task."""

import logging
import math
from pathlib import Path

import numpy as np
from gymnasium import Space, spaces

from prefrl.core import from_columns
from prefrl.errors import UsageError
from prefrl.formats.signature import UNPREPARED, Signature, is_image

logger = logging.getLogger(__name__)

_MOST_CHOICES = 100_000
"""The limit on the number of discrete actions that are told from the arrays."""


def shaped(column: np.ndarray, space: Space) -> np.ndarray:
    """Gives a column the layout of its space, where that is only another way to store the same numbers."""
    shape = space.shape or ()
    if is_image(space) and shape != column.shape[1:] == (*shape[1:], shape[0]):
        return np.moveaxis(column, -1, 1)
    if math.prod(shape) == math.prod(column.shape[1:]) and min(len(shape), column.ndim - 1) <= 1:
        column = column.reshape(len(column), *shape)
    if column.dtype.kind == "f" and not isinstance(space, spaces.Box) and (np.mod(column, 1) == 0).all():
        return column.astype(np.int64)
    return column


def open_spaces(columns: dict[str, np.ndarray], path: Path) -> Signature:
    """Tells the spaces from one step. That of the actions is left open until all have been seen."""
    parts: dict[str, Space] = {}
    for name in (name for name in columns if name.partition(".")[0] == "obs"):
        shape = columns[name].shape[1:]
        if columns[name].dtype == np.uint8 and len(shape) in (2, 3):
            channels_last = len(shape) == 3 and np.argmin(shape) != 0
            parts[name] = spaces.Box(0, 255, (shape[2], *shape[:2]) if channels_last else shape, np.uint8)
        else:
            parts[name] = spaces.Box(-np.inf, np.inf, shape or (1,), np.float32)
    if not parts:
        raise UsageError(f"{path} has {', '.join(columns)}, but no 'obs'.")
    observations, actions = from_columns(parts), columns["action"]
    return Signature(
        spaces.Dict(observations) if isinstance(observations, dict) else observations,
        spaces.Box(-np.inf, np.inf, actions.shape[1:] or (1,), np.float32),
        UNPREPARED,
    )


class ActionTally:
    """What the actions of a file are like, gathered a block at a time."""

    def __init__(self, space: Space) -> None:
        self._space, self._low, self._high = space, np.array(np.inf), np.array(-np.inf)
        self._whole = self._integers = True
        self._beyond = np.zeros(4, int)
        """How many numbers there are, and how many exceed their bounds at all, twofold and tenfold."""

    def add(self, actions: np.ndarray) -> None:
        self._low, self._high = np.minimum(self._low, actions.min(axis=0)), np.maximum(self._high, actions.max(axis=0))
        self._integers &= actions.dtype.kind != "f"
        self._whole &= actions.dtype.kind != "f" or bool((np.mod(actions, 1) == 0).all())
        if isinstance(self._space, spaces.Box):
            low, high = self._space.low.astype(float), self._space.high.astype(float)
            excess, reach = np.maximum(low - actions, actions - high), (high - low) / 2
            self._beyond += [actions.size, *((excess > x * reach + 1e-6).sum() for x in (1e-3, 1, 9))]

    def space(self) -> Space:
        """Returns choices if each action is one whole number, and else the range of the actions, at least -1 to 1."""
        low, high = self._low, self._high
        if self._whole and low.size == 1 and 0 <= low <= high < _MOST_CHOICES and (self._integers or low < high):
            return spaces.Discrete(max(int(high.item()) + 1, 2))
        if self.lie_within_one():
            return spaces.Box(-1, 1, self._space.shape, np.float32)
        return spaces.Box(low.astype(np.float32), high.astype(np.float32))

    def lie_within_one(self) -> bool:
        return bool(self._low.min() >= -1 and self._high.max() <= 1)

    def require_bounds(self, path: Path) -> None:
        """Refuses actions in other units. A few beyond the bounds are those of a policy that the task clipped."""
        count, outside, twofold, tenfold = self._beyond
        found = f"its actions run from {self._low.min():.3g} to {self._high.max():.3g}"
        if tenfold or 10 * twofold > count:
            raise UsageError(
                f"{path} does not fit this task: {found}, far outside the bounds of {self._space}. Save them in the "
                "task's own units or, if the task clipped them, clip them too."
            )
        if outside:
            logger.warning("%s: %s, and %d numbers lie outside the bounds of %s.", path, found, outside, self._space)
