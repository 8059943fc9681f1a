"""Turns any observation into an array, or into a flat Dict of arrays."""

import logging
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from stable_baselines3.common.preprocessing import is_image_space

from prefrl.errors import UsageError

logger = logging.getLogger(__name__)

ARRAYS = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_COLOURS = (1, 3, 4)
_SMALLEST_SIDE, _SMALLEST_GREY_SIDE = 12, 28
"""Floats need so many pixels to count as an image. A plain matrix needs more, since it may be anything."""


class Reading:
    """`space` is what agents and reward networks see. The names of nested parts are joined, as in `arm/0`."""

    def __init__(self, space: Space, find_images: bool = True) -> None:
        leaves = dict(leaves_of(space))
        self.left_out = {_name(path): part for path, part in leaves.items() if not isinstance(part, ARRAYS)}
        """By name, the parts that are not numbers."""
        parts = {path: _convertible(x, find_images) for path, x in leaves.items() if isinstance(x, ARRAYS)}
        if not parts:
            raise UsageError(
                f"The observations {space} have no part that is a Box, Discrete, MultiDiscrete or MultiBinary. Turn "
                "them into numbers with a gymnasium.ObservationWrapper in env.wrappers."
            )
        self._parts = [(_name(path), path, convert) for path, (_, convert) in parts.items()]
        named = {_name(path): seen for path, (seen, _) in parts.items()}
        if len(named) < len(parts):
            raise UsageError(f"Two parts of the observations {space} have one name once they are joined by '/'.")
        self._is_array = () in parts
        self.space = named[""] if self._is_array else spaces.Dict(named)

    @staticmethod
    def like(space: Space, fits: Callable[[Space], bool]) -> "Reading":
        """Returns the reading whose space `fits`, for data that was made with or without `env.find_images`."""
        usual, plain = Reading(space), Reading(space, find_images=False)
        return plain if fits(plain.space) and not fits(usual.space) else usual

    def warn_of_left_out(self) -> None:
        for name, part in self.left_out.items():
            logger.warning(
                "The observation's part '%s' is left out, as a %s is not numbers.", name, type(part).__name__
            )

    def __call__(self, value: Any, batch: tuple[int, ...] = ()) -> Any:
        """Returns a copy, as environments reuse their buffers. `batch` is the shape of any leading axes."""
        value = to_numpy(value)
        if self._is_array:
            return self._parts[0][2](value, batch)
        return {name: convert(reduce(getitem, path, value), batch) for name, path, convert in self._parts}


def to_numpy(value: Any) -> Any:
    """Replaces the tensors in a value by arrays, on whichever device and however deeply nested they are."""
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, torch.Tensor):
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    if isinstance(value, Mapping):
        return {key: to_numpy(part) for key, part in value.items()}
    return tuple(map(to_numpy, value)) if isinstance(value, tuple | list) else value


def flat_from_zero(space: Space) -> Space:
    if isinstance(space, spaces.Discrete):
        return spaces.Discrete(space.n)
    return spaces.MultiDiscrete(space.nvec.ravel()) if isinstance(space, spaces.MultiDiscrete) else space


def leaves_of(space: Space, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Space]]:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        yield path, space
        return
    for key, part in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
        yield from leaves_of(part, (*path, key))


def _name(path: tuple[Any, ...]) -> str:
    return "/".join(map(str, path))


def _convertible(space: Space, find_images: bool) -> tuple[Space, Callable[[Any, tuple[int, ...]], Any]]:
    """Images become channels-first bytes, discrete values start at 0, and arrays of discrete values become flat."""
    if isinstance(space, spaces.Box) and (is_image_space(space) or (find_images and _looks_like_image(space))):
        return _as_image(space)
    start = getattr(space, "start", 0)
    nested_array = isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim > 1
    standard = flat_from_zero(space) if nested_array or np.any(start) else space
    shape, dtype = standard.shape or (), space.dtype
    if np.any(start):
        return standard, lambda value, batch: np.asarray(value - start, dtype).reshape(batch + shape)
    return standard, lambda value, batch: np.array(value, dtype).reshape(batch + shape)


def _looks_like_image(space: spaces.Box) -> bool:
    white = space.high.max(initial=0)
    is_scaled = white == 255 or (white == 1 and space.dtype.kind == "f")
    if not (is_scaled and len(space.shape) in (2, 3, 4) and (space.high == white).all() and not space.low.any()):
        return False
    *channels, side, _ = sorted(space.shape[-3:])
    has_colours = bool(channels) and channels[0] in _COLOURS and channels[0] in (space.shape[-3], space.shape[-1])
    return side >= _SMALLEST_SIDE if has_colours else side >= _SMALLEST_GREY_SIDE and len(space.shape) < 4


def _as_image(space: spaces.Box) -> tuple[Space, Callable[[Any, tuple[int, ...]], Any]]:
    # stable-baselines3's rule, so that it sees no reason to transpose again.
    channels_last, gain = len(space.shape) > 2 and np.argmin(space.shape[-3:]) != 0, 255 / float(space.high.max())

    def convert(value: Any, batch: tuple[int, ...]) -> np.ndarray:
        pixels = np.reshape(value, batch + space.shape)
        pixels = pixels if space.dtype == np.uint8 else np.rint(gain * pixels).clip(0, 255)
        pixels = np.array(np.moveaxis(pixels, -1, -3) if channels_last else pixels, np.uint8, order="C")
        return pixels.reshape(*batch, -1, *pixels.shape[-2:]) if len(space.shape) == 4 else pixels

    return spaces.Box(0, 255, convert(space.low, ()).shape, np.uint8), convert
