"""The actions that agents may take: their space, their bounds and their masks."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import Space, spaces

from prefrl.envs.observations import ARRAYS, flat_from_zero, to_numpy
from prefrl.envs.replayable import Generators
from prefrl.errors import UsageError

_NO_BOUND = 1e9
"""A bound of this size is a way to write that there is none."""


def standard_actions(space: Space) -> Space:
    """Returns the space as agents see it, or refuses it."""
    if not isinstance(space, ARRAYS):
        raise UsageError(
            f"Actions must be Box, Discrete, MultiDiscrete or MultiBinary, not {space}. "
            "Convert them with a gymnasium.ActionWrapper in env.wrappers."
        )
    if lacks_bounds(space):
        raise UsageError(
            f"The actions {space} need finite bounds, which tell the agent their usual size. Give the largest useful "
            "one, as in env.action_limit=1."
        )
    flat = isinstance(space, spaces.MultiBinary) and len(space.shape) > 1
    return spaces.MultiBinary(spaces.flatdim(space)) if flat else flat_from_zero(space)


def lacks_bounds(space: Space) -> bool:
    return isinstance(space, spaces.Box) and bool((np.abs(np.array([space.low, space.high], float)) >= _NO_BOUND).any())


def bounded(space: Any, limit: float) -> spaces.Box:
    """Replaces each missing bound by one that lies `limit` beyond 0, or beyond the other bound."""
    low, high = space.low.astype(float), space.high.astype(float)
    return spaces.Box(
        np.where(low <= -_NO_BOUND, np.minimum(high, 0) - limit, low).astype(space.dtype),
        np.where(high >= _NO_BOUND, np.maximum(low, 0) + limit, high).astype(space.dtype),
        dtype=space.dtype.type,
    )


def mask_of(env: gym.Env, info: Any) -> np.ndarray | None:
    """Returns the choices that are allowed now, from the method `action_masks` or the info `action_mask`."""
    if env.has_wrapper_attr("action_masks"):
        return np.hstack(to_numpy(env.get_wrapper_attr("action_masks")())).astype(bool)
    has_mask = isinstance(info, dict) and "action_mask" in info
    return np.hstack(to_numpy(info["action_mask"])).astype(bool) if has_mask else None


def starts_with_mask(actions: Space, reset: Callable[[], Any]) -> bool:
    """Returns whether the info of a reset has an `action_mask`, or the first of a list of infos."""
    if isinstance(actions, spaces.Box):
        return False
    with suppress(Exception), Generators(0).active():  # The probe names what is wrong with a reset that fails.
        info = reset()[1]
        return "action_mask" in (info[0] if isinstance(info, list) else info)
    return False


def random_action(space: Space, mask: np.ndarray | None) -> Any:
    if mask is None or mask.all() or not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return space.sample()
    if isinstance(space, spaces.Discrete):
        return space.sample(mask.astype(np.int8))
    return space.sample(tuple(np.split(mask.astype(np.int8), np.cumsum(space.nvec)[:-1])))
