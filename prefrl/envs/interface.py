"""Tries an environment once, so that a departure from Gymnasium's interface is named before the run starts."""

import inspect
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from prefrl.errors import UsageError

_OLD_API = "For an environment of the old gym package, wrap it in shimmy.GymV21CompatibilityV0."


def check_interface(env: gym.Env, seed: int, standard: Callable[[gym.Env], gym.Env]) -> None:
    """`standard` adds our own wrapper, which checks the reward and the flags."""
    own = standard(env)
    try:
        _try(env, seed)
    except UsageError:
        raise
    except (TypeError, ValueError):
        _try(env.unwrapped, seed)  # A wrapper fails while it unpacks the results. The environment shows the cause.
        raise
    own.reset(seed=seed)
    own.step(own.action_space.sample())


def _try(env: gym.Env, seed: int) -> None:
    name, takes = type(env.unwrapped).__name__, inspect.signature(env.reset).parameters.values()
    if not ({"seed", "options"} <= {x.name for x in takes} or any(x.kind is x.VAR_KEYWORD for x in takes)):
        raise UsageError(f"{name}.reset must take the keywords seed and options. {_OLD_API}")
    start: Any = env.reset(seed=seed, options=None)
    if not (isinstance(start, tuple | list) and len(start) == 2):
        raise UsageError(f"{name}.reset must return an observation and an info dict. {_OLD_API}")
    env.action_space.seed(seed)
    result: Any = env.step(env.action_space.sample())
    if not (isinstance(result, tuple | list) and len(result) == 5):
        count = len(result) if isinstance(result, tuple | list) else 1
        raise UsageError(
            f"{name}.step must return five results (observation, reward, terminated, truncated and info), not "
            f"{count}. {_OLD_API}"
        )
    for verb, observation in (("reset", start[0]), ("step", result[0])):
        _check_shape(observation, env.observation_space, f"The observation of {name}.{verb}")


def _check_shape(value: Any, space: gym.Space, subject: str) -> None:
    if isinstance(space, spaces.Dict):
        for key, part in space.spaces.items():
            if not (isinstance(value, dict) and key in value):
                raise UsageError(f"{subject} has no entry '{key}', which its observation_space has.")
            _check_shape(value[key], part, f"{subject}, in its entry '{key}',")
    elif space.shape is not None and np.size(value) != np.prod(space.shape):
        raise UsageError(f"{subject} has the shape {np.shape(value)}, but its space has {space.shape}.")
