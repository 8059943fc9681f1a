"""A batch that the user's factory returns: of Gymnasium, stable-baselines3 or envpool, or a simulator on tensors."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.vector import AutoresetMode, VectorEnv
from stable_baselines3.common.vec_env import VecEnv

from prefrl.envs.batch import VOID, Batch
from prefrl.envs.observations import Reading
from prefrl.errors import UsageError
from prefrl.formats.signature import Signature

_FINAL = ("final_obs", "final_observation")


def is_batch(env: Any) -> bool:
    return isinstance(env, VectorEnv | VecEnv) or _is_envpool(env) or _found(env, "single_action_space") is not None


def layout_of(env: Any) -> tuple[int, Space, Space]:
    """Returns the number of environments, and the spaces of one."""
    if isinstance(env, VecEnv) or _found(env, "single_action_space") is None:
        return len(env) if _is_envpool(env) else env.num_envs, env.observation_space, env.action_space
    return _found(env, "num_envs"), _found(env, "single_observation_space"), _found(env, "single_action_space")


def _is_envpool(env: Any) -> bool:
    return type(env).__module__.startswith("envpool") or any("EnvPool" in base.__name__ for base in type(env).__mro__)


def _found(env: Any, name: str) -> Any:
    return getattr(env, name, getattr(getattr(env, "unwrapped", None), name, None))


class OwnBatch(Batch):
    """Two kinds of step are void. One is the filler with which a batch resets in the step after an ending, and the
    other is the last of an episode whose final observation the batch does not give. `release` takes `env` back."""

    def __init__(
        self,
        env: Any,
        signature: Signature,
        reading: Reading,
        *,
        has_reward: bool,
        success: str | None,
        release: Callable[[Any], None],
    ) -> None:
        num_envs, _, self._actions = layout_of(env)
        super().__init__(num_envs, signature.observation_space, signature.action_space)
        self._env, self._reading, self._release = env, reading, release
        self._has_reward, self._success = has_reward, success
        usual = AutoresetMode.NEXT_STEP if isinstance(env, VectorEnv) or _is_envpool(env) else AutoresetMode.SAME_STEP
        self._mode = AutoresetMode((getattr(env, "metadata", None) or {}).get("autoreset_mode", usual))
        self._device: torch.device | None = None
        self.has_voids = self._mode is not AutoresetMode.DISABLED and not isinstance(env, VecEnv)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if isinstance(self._env, VecEnv):
            self._env.seed(seed)
            observations, self._info = self._env.reset(), {}
        else:
            seeding = {} if _is_envpool(self._env) else {"seed": seed}  # envpool takes its seed when it is made.
            observations, self._info = self._env.reset(**seeding)
        self._seen, self._filling = self._read(observations), np.zeros(self.num_envs, bool)
        return self._seen, {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        own, before, fillers = self._actions, self._seen, self._filling
        actions = np.asarray(actions.reshape(self.num_envs, *own.shape or ()) + getattr(own, "start", 0), own.dtype)
        observations, *results, self._info = self._step(actions)
        rewards, terminated, truncated = (self._numbers(x) for x in results)
        terminated, truncated = terminated.astype(bool), truncated.astype(bool)
        ended, seen = terminated | truncated, self._read(observations)
        if (fillers & (ended | (rewards != 0))).any():
            raise UsageError(
                "The batch played on in the step after an ending, which was to be its reset. If it resets in the same "
                "step, set its metadata['autoreset_mode'] to gymnasium.vector.AutoresetMode.SAME_STEP."
            )
        info = self._successes()
        lasts, self._filling, void = self._given_lasts(ended), np.zeros_like(ended), fillers
        if lasts is None and self._mode is AutoresetMode.SAME_STEP:
            lasts, void = _rows(before, ended), ended
        elif lasts is None:
            lasts = _rows(seen, ended)
            if self._mode is AutoresetMode.NEXT_STEP:
                self._filling = ended
            elif ended.any():
                observations, self._info = self._env.reset(options={"reset_mask": ended})
                seen = self._read(observations)
        self._seen = seen
        info |= {"final_obs": lasts | _rows(before, fillers), VOID: void, "game_over": ended}
        return seen, rewards.astype(float) * self._has_reward, terminated, truncated | fillers, info

    def action_masks(self) -> np.ndarray:
        if isinstance(self._env, VecEnv) and self._env.has_attr("action_masks"):
            return np.stack(self._env.env_method("action_masks"))
        masks = _arrays(self._info.get("action_mask"))
        return super().action_masks() if masks is None else masks.reshape(self.num_envs, -1).astype(bool)

    def close_extras(self, **options: Any) -> None:
        self._release(self._env)

    def _step(self, actions: np.ndarray) -> tuple[Any, ...]:
        if not isinstance(self._env, VecEnv):
            return self._env.step(actions if self._device is None else torch.as_tensor(actions, device=self._device))
        observations, rewards, ended, infos = self._env.step(actions)
        truncated = np.array([own.get("TimeLimit.truncated", False) for own in infos])
        info = {key: [own.get(key, False) for own in infos] for key in {self._success} & set().union(*infos)}
        if all("terminal_observation" in infos[index] for index in np.flatnonzero(ended)):
            info["final_obs"] = [own.get("terminal_observation") for own in infos]
        else:
            self.has_voids = True
        return observations, rewards, ended & ~truncated, truncated, info

    def _given_lasts(self, ended: np.ndarray) -> dict[int, Any] | None:
        """They come as one object for each environment, or as a batch."""
        given = next((self._info[key] for key in _FINAL if key in self._info), None)
        if given is None or not ended.any():
            return None
        if isinstance(given, list) or getattr(given, "dtype", None) == np.dtype(object):
            return {index: self._reading(_arrays(given[index])) for index in np.flatnonzero(ended).tolist()}
        return _rows(self._read(given), ended)

    def _successes(self) -> dict[str, Any]:
        sources = (self._info, self._info.get("final_info"))
        flags = [self._numbers(x[self._success]) for x in sources if isinstance(x, Mapping) and self._success in x]
        return {str(self._success): np.any(flags, axis=0)} if flags else {}

    def _numbers(self, values: Any) -> np.ndarray:
        if (array := np.asarray(_arrays(values))).size != self.num_envs:
            raise UsageError(f"A batch of {self.num_envs} must give as many rewards and flags, not {array.shape}.")
        return array.ravel()

    def _read(self, observations: Any) -> Any:
        leaf = observations
        while isinstance(leaf, Mapping | tuple):
            leaf = next(iter(leaf.values() if isinstance(leaf, Mapping) else leaf))
        self._device = leaf.device if isinstance(leaf, torch.Tensor) else None
        return self._reading(_arrays(observations), (self.num_envs,))


def _arrays(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _arrays(part) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(map(_arrays, value))
    return value.numpy(force=True) if isinstance(value, torch.Tensor) else value


def _rows(observations: Any, chosen: np.ndarray) -> dict[int, Any]:
    if isinstance(observations, dict):
        return {index: {k: x[index] for k, x in observations.items()} for index in np.flatnonzero(chosen).tolist()}
    return {index: observations[index] for index in np.flatnonzero(chosen).tolist()}
