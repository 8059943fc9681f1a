"""Tries an environment once, so that a departure from Gymnasium's interface is named before the run starts."""

import inspect
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from prefrl.envs.actions import mask_of, random_action
from prefrl.envs.observations import ARRAYS, to_numpy
from prefrl.errors import UsageError

OLD_API = (
    "For an environment of the old gym package, install shimmy, and return shimmy.GymV21CompatibilityV0(env=ENV) from "
    "the factory, or GymV26CompatibilityV0 if its step has five results."
)


def check_interface(env: gym.Env, standard: Callable[[gym.Env], gym.Env]) -> None:
    """`standard` adds our own wrapper, which checks the reward and the flags."""
    wrapped = standard(env)
    try:
        _try(env)
    except UsageError:
        raise
    except (TypeError, ValueError):
        _try(env.unwrapped)  # A wrapper fails while it unpacks the results. The environment shows the cause.
        raise
    wrapped.reset(seed=0)
    wrapped.step(random_action(wrapped.action_space, mask_of(wrapped, None)))


def _try(env: gym.Env) -> None:
    name, takes = type(env.unwrapped).__name__, inspect.signature(env.reset).parameters.values()
    if not ({"seed", "options"} <= {x.name for x in takes} or any(x.kind is x.VAR_KEYWORD for x in takes)):
        raise UsageError(f"{name}.reset must take the keywords seed and options. {OLD_API}")
    start: Any = env.reset(seed=0, options=None)
    if not (isinstance(start, tuple | list) and len(start) == 2):
        raise UsageError(f"{name}.reset must return an observation and an info dict. {OLD_API}")
    env.action_space.seed(0)
    result: Any = env.step(random_action(env.action_space, mask_of(env, start[1])))
    if not (isinstance(result, tuple | list) and len(result) == 5):
        count = len(result) if isinstance(result, tuple | list) else 1
        raise UsageError(
            f"{name}.step must return five results (observation, reward, terminated, truncated and info), not "
            f"{count}. {OLD_API}"
        )
    for verb, observation in (("reset", start[0]), ("step", result[0])):
        _check_shape(to_numpy(observation), env.observation_space, f"The observation of {name}.{verb}")


def _check_shape(value: Any, space: gym.Space, subject: str) -> None:
    if isinstance(space, spaces.Dict):
        for key, part in space.spaces.items():
            if not (isinstance(value, dict) and key in value):
                raise UsageError(f"{subject} has no entry '{key}', which its observation_space has.")
            _check_shape(value[key], part, f"{subject}, in its entry '{key}',")
    elif isinstance(space, spaces.Tuple):
        if not (isinstance(value, tuple | list | np.ndarray) and len(value) == len(space)):
            raise UsageError(f"{subject} must be a tuple of {len(space)} parts, as its observation_space is.")
        for place, part in enumerate(space):
            _check_shape(value[place], part, f"{subject}, in its part {place},")
    elif isinstance(space, ARRAYS) and np.size(value) != np.prod(space.shape or ()):
        raise UsageError(f"{subject} has the shape {np.shape(value)}, but its space has {space.shape}.")
