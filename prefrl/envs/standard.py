"""Brings a Gymnasium environment into the one form that agents and reward networks see."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from prefrl.envs.actions import mask_of, standard_actions
from prefrl.envs.observations import Reading, to_numpy
from prefrl.errors import UsageError


class Standard(gym.Wrapper):
    """Infos are dropped, as they often repeat the true reward.

    The exceptions are the key `success`, which only the scoreboard reads, and the mask of the allowed actions.
    """

    def __init__(self, env: gym.Env, reading: Reading, has_reward: bool, success: str | None = None) -> None:
        super().__init__(env)
        self._has_reward, self._success, self.convert = has_reward, success, reading
        self.observation_space, self.action_space = reading.space, standard_actions(env.action_space)
        self._first_action = getattr(env.action_space, "start", 0)
        self._info: Any = None

    def action_masks(self) -> np.ndarray:
        mask = mask_of(self.env, self._info)
        return np.ones(spaces.flatdim(self.action_space), bool) if mask is None else mask

    def standard_action(self, action: Any) -> np.ndarray:
        """Returns an action of the wrapped environment as an action of this one."""
        space = self.action_space
        return np.array(np.subtract(action, self._first_action), space.dtype).reshape(space.shape or ())

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        observation, self._info = self.env.reset(**options)
        return self.convert(observation), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        native = self.env.action_space
        if isinstance(native, spaces.Discrete):
            action = int(action + self._first_action)
        else:
            action = np.asarray(np.reshape(action, native.shape or ()) + self._first_action, native.dtype)
        observation, reward, terminated, truncated, info = self.env.step(action)
        key, self._info = self._success, info
        kept = {key: bool(_single(info[key], f"info[{key!r}]"))} if key and key in info else {}
        return (
            self.convert(observation),
            float(_single(reward, "reward")) if self._has_reward else 0.0,
            bool(_single(terminated, "terminated")),
            bool(_single(truncated, "truncated")),
            kept,
        )


def _single(value: Any, name: str) -> Any:
    """Returns a number, also if the environment gave it as an array of one element."""
    if isinstance(value, float | int | np.generic):
        return value
    if (array := np.asarray(to_numpy(value))).size != 1 or array.dtype.kind not in "biuf":
        raise UsageError(f"The environment's {name} must be one number or flag per step; got {value!r:.80}.")
    return array.item()
