"""Brings a Gymnasium environment into the one form that our models see, checks it, and notes how the two differ."""

import inspect
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import Space, spaces

from prefrl.envs.actions import mask_of, random_action, standard_actions
from prefrl.envs.camera import fps_of
from prefrl.envs.observations import ARRAYS, Reading, leaves_of, to_numpy
from prefrl.errors import UsageError
from prefrl.formats.signature import is_image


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


class Repeated(gym.Wrapper):
    """Wraps a `Standard` environment. Unlike Gymnasium's `RepeatAction`, it keeps a success that passes between two
    of the agent's steps, and the speed of clips."""

    def __init__(self, env: gym.Env, action_repeat: int) -> None:
        super().__init__(env)
        self.action_repeat = action_repeat
        self.metadata = {**env.metadata, "render_fps": fps_of(env) / action_repeat}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        total, flags = 0.0, dict[str, bool]()
        for _ in range(self.action_repeat):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            flags |= {key: value or flags.get(key, False) for key, value in info.items()}
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, flags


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


def native_form(observations: Space, seen: Space, actions: Space, has_masks: bool) -> dict[str, Any]:
    """Returns a signature's `native`, given the task's spaces and the observation space `seen` that `Reading` made.

    The result is plain JSON, and has only the keys in which the two forms differ.
    """
    seen_parts = dict(seen.spaces) if isinstance(seen, spaces.Dict) else {"": seen}
    parts = [
        {"name": name, "path": list(path), **_describe(part), **_conversion(part, seen_parts[name])}
        for path, part in leaves_of(observations)
        if (name := "/".join(map(str, path))) in seen_parts
    ]
    is_nested = not isinstance(actions, spaces.Box) and len(actions.shape or ()) > 1
    return {
        **({"observations": parts} if observations != seen else {}),
        **({"actions": _describe(actions)} if is_nested or np.any(getattr(actions, "start", 0)) else {}),
        **({"masks": True} if has_masks else {}),
    }


def _describe(space: Any) -> dict[str, Any]:
    start = np.asarray(getattr(space, "start", 0))
    return {"shape": list(space.shape), "dtype": str(space.dtype), "start": start.tolist()}


def _conversion(part: Any, seen: Any) -> dict[str, Any]:
    if not is_image(seen) or part == seen:
        return {"seen_shape": list(seen.shape)}
    channels_last = len(part.shape) > 2 and int(np.argmin(part.shape[-3:])) != 0
    return {"seen_shape": list(seen.shape), "gain": 255 / float(part.high.max()), "channels_last": channels_last}
