"""Brings a Gymnasium environment into the one form that agents and reward networks see."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from prefrl.errors import UsageError

_FLAT = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class Standard(gym.Wrapper):
    """Images become channels-first, discrete values start at 0, and arrays of discrete values become flat.

    Observations are copied, as environments reuse buffers. Infos are dropped, as they often repeat the true reward.
    The one exception is the key `success`, which only the scoreboard reads.
    """

    def __init__(self, env: gym.Env, has_reward: bool, success: str | None = None) -> None:
        super().__init__(env)
        self._has_reward, self._success = has_reward, success
        self.observation_space, self.action_space = standard_spaces(env.observation_space, env.action_space)
        self.convert = _standard_observations(env.observation_space)[1]
        self._first_action = getattr(env.action_space, "start", 0)

    def standard_action(self, action: Any) -> np.ndarray:
        """Returns an action of the wrapped environment as an action of this one."""
        space = self.action_space
        return np.array(np.subtract(action, self._first_action), space.dtype).reshape(space.shape or ())

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        return self.convert(self.env.reset(**options)[0]), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        own = self.env.action_space
        if isinstance(own, spaces.Discrete):
            action = int(action + self._first_action)
        else:
            action = np.asarray(np.reshape(action, own.shape or ()) + self._first_action, own.dtype)
        observation, reward, terminated, truncated, info = self.env.step(action)
        key = self._success
        kept = {key: bool(_single(info[key], f"info[{key!r}]"))} if key and key in info else {}
        return (
            self.convert(observation),
            float(_single(reward, "reward")) if self._has_reward else 0.0,
            bool(_single(terminated, "terminated")),
            bool(_single(truncated, "truncated")),
            kept,
        )


def standard_spaces(observations: gym.Space, actions: gym.Space) -> tuple[gym.Space, gym.Space]:
    """Returns the spaces of observations and of actions as agents see them, or refuses them."""
    seen = _standard_observations(observations)[0]
    if not isinstance(actions, _FLAT):
        raise UsageError(
            f"Actions must be Box, Discrete, MultiDiscrete or MultiBinary, not {actions}. "
            "Convert them with a wrapper in env.wrappers."
        )
    if isinstance(actions, spaces.Box) and not actions.is_bounded():
        raise UsageError(f"The actions {actions} need finite bounds. Set them with a wrapper in env.wrappers.")
    flat = isinstance(actions, spaces.MultiBinary) and len(actions.shape) > 1
    return seen, spaces.MultiBinary(spaces.flatdim(actions)) if flat else _flat_from_zero(actions)


def _single(value: Any, name: str) -> Any:
    """Returns a number, also if the environment gave it as an array of one element."""
    if isinstance(value, float | int | np.generic):
        return value
    if (array := np.asarray(value)).size != 1 or array.dtype.kind not in "biuf":
        raise UsageError(f"The environment's {name} must be one number or flag per step; got {value!r:.80}.")
    return array.item()


def _standard_observations(space: gym.Space, nested: bool = False) -> tuple[gym.Space, Callable[[Any], Any]]:
    if isinstance(space, spaces.Dict) and not nested:
        parts = {key: _standard_observations(part, nested=True) for key, part in space.spaces.items()}
        return (
            spaces.Dict({key: part for key, (part, _) in parts.items()}),
            lambda value: {key: convert(value[key]) for key, (_, convert) in parts.items()},
        )
    if not isinstance(space, _FLAT):
        raise UsageError(
            f"Observations must be Box, Discrete, MultiDiscrete, MultiBinary or a flat Dict of those, not "
            f"{space}. Try env.wrappers=[gymnasium.wrappers.FlattenObservation]."
        )
    # stable-baselines3's rule, so that it sees no reason to transpose again.
    if isinstance(space, spaces.Box) and is_image_space(space) and np.argmin(space.shape) != 0:
        height, width, channels = space.shape
        return spaces.Box(0, 255, (channels, height, width), np.uint8), lambda x: np.moveaxis(x, -1, 0).copy()
    start = getattr(space, "start", 0)
    nested_array = isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim > 1
    standard = _flat_from_zero(space) if nested_array or np.any(start) else space
    shape, dtype = standard.shape or (), space.dtype
    if np.any(start):
        return standard, lambda value: np.asarray(value - start, dtype).reshape(shape)
    return standard, lambda value: np.array(value, dtype).reshape(shape)


def _flat_from_zero(space: gym.Space) -> gym.Space:
    if isinstance(space, spaces.Discrete):
        return spaces.Discrete(space.n)
    return spaces.MultiDiscrete(space.nvec.ravel()) if isinstance(space, spaces.MultiDiscrete) else space
