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
    """Images become channels-first, and discrete values start at 0.

    Observations are copied, as environments reuse buffers. Infos are dropped, as they often
    repeat the true reward.
    """

    def __init__(self, env: gym.Env, has_reward: bool) -> None:
        super().__init__(env)
        self._has_reward = has_reward
        self.observation_space, self.convert = _standard_observations(env.observation_space)
        actions = env.action_space
        if not isinstance(actions, _FLAT):
            raise UsageError(
                f"Actions must be Box, Discrete, MultiDiscrete or MultiBinary, not {actions}. "
                "Convert them with a wrapper in env.wrappers."
            )
        if isinstance(actions, spaces.Box) and not actions.is_bounded():
            raise UsageError(f"The actions {actions} need finite bounds. Set them with a wrapper in env.wrappers.")
        self.action_space = _from_zero(actions)
        self.first_action = getattr(actions, "start", 0)

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        return self.convert(self.env.reset(**options)[0]), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if isinstance(self.action_space, spaces.Discrete):
            action = int(action + self.first_action)
        else:
            action = np.asarray(action + self.first_action, self.action_space.dtype)
        observation, reward, terminated, truncated, _ = self.env.step(action)
        return (
            self.convert(observation),
            float(reward) if self._has_reward else 0.0,
            terminated,
            truncated,
            {},
        )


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
    if np.any(start):
        return _from_zero(space), lambda value: np.asarray(value - start, space.dtype)
    return space, lambda value: np.array(value, space.dtype)


def _from_zero(space: gym.Space) -> gym.Space:
    if isinstance(space, spaces.Discrete):
        return spaces.Discrete(space.n)
    return spaces.MultiDiscrete(space.nvec) if isinstance(space, spaces.MultiDiscrete) else space
