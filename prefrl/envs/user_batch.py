"""A batch that the user's factory returns: of Gymnasium, stable-baselines3 or envpool, or a simulator on tensors."""

import logging
import statistics
import time
import weakref
from collections.abc import Callable, Mapping
from contextlib import closing
from importlib import import_module
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np
import torch
from gymnasium import Space
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from prefrl.config.parts import GymSettings
from prefrl.envs.actions import bounded, lacks_bounds, random_action, standard_actions, starts_with_mask
from prefrl.envs.batch import VOID, Batch
from prefrl.envs.observations import Reading, to_numpy
from prefrl.envs.probe import ENOUGH_STEPS, EPISODES, MOST_STEPS, Findings, warn_of_added_limit
from prefrl.envs.replayable import Generators
from prefrl.envs.standard import native_form
from prefrl.envs.task import Purpose, RunningStatistics, wrap
from prefrl.errors import UsageError
from prefrl.formats.signature import Signature
from prefrl.targets import plain

_FINAL = ("final_obs", "final_observation", "terminal_observation")
OVERRUN = 30
"""A batch that reports an ending in this many steps in a row, after a longer episode, has not been reset."""
NEVER_RESETS = (
    "The batch goes on reporting an ending in every step, so it does not reset its environments. Let it do that, or "
    "set its metadata['autoreset_mode'] to gymnasium.vector.AutoresetMode.DISABLED and let its reset take "
    "options={'reset_mask': FLAGS}."
)


def is_batch(env: Any) -> bool:
    """An environment may have the `single_` spaces and still be single, as ManiSkill's `CPUGymWrapper` is."""
    if isinstance(env, VectorEnv | VecEnv) or _is_envpool(env):
        return True
    if _found(env, "single_action_space") is None:
        return False
    is_unbatched = getattr(env, "observation_space", None) == _found(env, "single_observation_space")
    return not (isinstance(env, gym.Env) and _found(env, "num_envs") == 1 and is_unbatched and not _mode_named(env))


def from_maniskill(env: Any) -> Any:
    """Puts the wrapper that ManiSkill has for it around one of its plain environments, which never reset themselves."""
    if not (
        isinstance(env, gym.Env) and any(x.__module__.startswith("mani_skill.") for x in type(env.unwrapped).mro())
    ):
        return env
    if _found(env, "num_envs") > 1 or _found(env, "gpu_sim_enabled"):
        return import_module("mani_skill.vector.wrappers.gymnasium").ManiSkillVectorEnv(env)
    # ManiSkillVectorEnv writes its mode into metadata that all of ManiSkill's environments share.
    env.unwrapped.metadata = {key: value for key, value in env.metadata.items() if key != "autoreset_mode"}
    return import_module("mani_skill.utils.wrappers.gymnasium").CPUGymWrapper(env) if is_batch(env) else env


def stated_limit(env: Any) -> int | None:
    """Returns the time limit of a batch's episodes, where the batch states it."""
    inner = getattr(env, "unwrapped", env)
    if isinstance(inner, SyncVectorEnv | AsyncVectorEnv) and all(inner.call("has_wrapper_attr", "_max_episode_steps")):
        return max(inner.get_attr("_max_episode_steps"))
    if isinstance(env, VecEnv):
        return max(env.get_attr("_max_episode_steps")) if env.has_attr("_max_episode_steps") else None
    if _is_envpool(inner):
        return inner.config["max_episode_steps"]
    return _found(env, "max_episode_steps") or getattr(_found(env, "spec"), "max_episode_steps", None)


def _mode_named(env: Any) -> AutoresetMode | None:
    named = _found(env, "autoreset_mode") or (getattr(env, "metadata", None) or {}).get("autoreset_mode")
    return AutoresetMode(named) if named else None


def layout_of(env: Any) -> tuple[int, Space, Space]:
    """Returns the number of environments, and the spaces of one."""
    if isinstance(env, VecEnv) or _found(env, "single_action_space") is None:
        return len(env) if _is_envpool(env) else env.num_envs, env.observation_space, env.action_space
    return _found(env, "num_envs"), _found(env, "single_observation_space"), _found(env, "single_action_space")


def _is_envpool(env: Any) -> bool:
    return type(env).__module__.startswith("envpool") or any("EnvPool" in base.__name__ for base in type(env).__mro__)


def _found(env: Any, name: str) -> Any:
    return getattr(env, name, getattr(getattr(env, "unwrapped", None), name, None))


class UserBatch(Batch):
    """Makes the user's batch reset in the step in which an episode ends, whichever way it has itself.

    Where it resets only in the next step, that filler is void. Where it gives no last observation, the one before
    stands in for it. The whole batch starts again once an episode has lasted `limit` steps. `release` takes `env` back.
    """

    def __init__(
        self,
        env: Any,
        signature: Signature,
        reading: Reading,
        *,
        has_reward: bool,
        success: str | None,
        limit: int | None,
        release: Callable[[Any], None],
    ) -> None:
        num_envs, _, self._actions = layout_of(env)
        super().__init__(num_envs, signature.observation_space, signature.action_space)
        self._env, self._reading, self._release = env, reading, release
        self._has_reward, self._success, self._limit = has_reward, success, limit
        named = AutoresetMode.NEXT_STEP if _is_envpool(getattr(env, "unwrapped", env)) else _mode_named(env)
        self._mode = named or (AutoresetMode.NEXT_STEP if isinstance(env, VectorEnv) else AutoresetMode.SAME_STEP)
        if self._mode is AutoresetMode.NEXT_STEP and type(env) in (SyncVectorEnv, AsyncVectorEnv):
            self._mode = AutoresetMode.DISABLED  # These can reset single environments, which saves the fillers.
        # A wrapper may change the reward of a filler, which otherwise is 0.
        self._may_reward_fillers = bool(named) and getattr(env, "unwrapped", env) is not env
        self._device: torch.device | None = None
        self._has_mask_method, self.loses_last_observations = has_masks(env), False

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if isinstance(self._env, VecEnv):
            self._env.seed(seed)
            observations, info = self._env.reset(), self._env.reset_infos
        else:
            seeding = {} if _is_envpool(self._env) else {"seed": seed}  # envpool takes its seed when it is made.
            observations, info = self._env.reset(**seeding)
        self._seen, self._masks = self._read(observations), self._entry(info, "action_mask")
        self._filling, self._lengths = np.zeros(self.num_envs, bool), np.zeros(self.num_envs, int)
        self.overrun = np.zeros(self.num_envs, int)
        """For each environment, the endings in a row that began with that of an episode of several steps."""
        return self._seen, {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        space, before, fillers = self._actions, self._seen, self._filling
        actions = actions.reshape(self.num_envs, *space.shape or ()) + getattr(space, "start", 0)
        observations, *results, given = self._step(np.asarray(actions, space.dtype))
        rewards, terminated, truncated = (self._numbers(x) for x in results)
        terminated, truncated = terminated.astype(bool), truncated.astype(bool)
        ended, self._seen = terminated | truncated, self._read(observations)
        self._masks, self._filling = self._entry(given, "action_mask"), np.zeros_like(ended)
        self._check_resets(fillers, rewards, ended, truncated)
        lasts, info = self._given_lasts(given, ended), self._successes(given, ended)
        if lasts is None and self._mode is AutoresetMode.SAME_STEP:
            lasts, self.loses_last_observations = _rows(before, ended), True
        elif lasts is None:
            lasts = _rows(self._seen, ended)
            if self._mode is AutoresetMode.NEXT_STEP:
                self._filling = ended
            else:
                self._reset_some(ended)
        lasts, over = lasts | _rows(before, fillers), ended
        self._lengths = np.where(ended | fillers, 0, self._lengths + 1)
        if self._limit and self._lengths.max() >= self._limit:
            lasts, over = _rows(self._seen, ~ended) | lasts, ended | (self._lengths >= self._limit)
            truncated = truncated | ~ended
            self.reset()
        rewards = np.where(fillers, 0.0, rewards.astype(float)) * self._has_reward
        info |= {"final_obs": lasts, VOID: fillers, "game_over": over}
        return self._seen, rewards, terminated, truncated | fillers, info

    def action_masks(self) -> np.ndarray:
        masks = _masks_by_method(self._env) if self._has_mask_method else self._masks
        if masks is None:
            return super().action_masks()
        return np.stack([np.hstack(to_numpy(mask)) for mask in to_numpy(masks)]).astype(bool)

    def close_extras(self, **options: Any) -> None:
        self._release(self._env)

    def _step(self, actions: np.ndarray) -> tuple[Any, ...]:
        if not isinstance(self._env, VecEnv):
            return self._env.step(actions if self._device is None else torch.as_tensor(actions, device=self._device))
        observations, rewards, ended, infos = self._env.step(actions)
        ended = self._numbers(ended).astype(bool)
        truncated = ended & self._flags(infos, "TimeLimit.truncated")
        for index in np.flatnonzero(ended):  # The mask must be that of the next episode.
            if "action_mask" in (start := self._env.reset_infos[index]):
                infos[index]["action_mask"] = start["action_mask"]
        return observations, rewards, ended & ~truncated, truncated, infos

    def _check_resets(self, fillers: np.ndarray, rewards: np.ndarray, ended: np.ndarray, truncated: np.ndarray) -> None:
        if (fillers & (ended | ((rewards != 0) & (not self._may_reward_fillers)))).any():
            raise UsageError(
                "The batch gave a reward or an ending in the step after an ending, which was to be its reset. If it "
                "resets in the same step, set its metadata['autoreset_mode'] to "
                "gymnasium.vector.AutoresetMode.SAME_STEP. If it never resets, set that to DISABLED. If a wrapper "
                "changes its rewards, set it to NEXT_STEP."
            )
        if self._mode is AutoresetMode.SAME_STEP:
            self.overrun = np.where(ended & ((self.overrun > 0) | (self._lengths > 0)), self.overrun + 1, 0)
            if (truncated & (self.overrun >= OVERRUN)).all():
                raise UsageError(NEVER_RESETS)

    def _reset_some(self, ended: np.ndarray) -> None:
        if ended.any():
            observations, info = self._env.reset(options={"reset_mask": ended.copy()})
            self._seen, masks = self._read(observations), self._entry(info, "action_mask")
            if masks is not None and self._masks is not None:  # The infos of a partial reset lack the others' masks.
                self._masks = [(masks if is_new else self._masks)[index] for index, is_new in enumerate(ended)]

    def _given_lasts(self, info: Any, ended: np.ndarray) -> dict[int, Any] | None:
        """They come as one object for each environment, or as a batch."""
        if not ended.any():
            return {}
        given = next((x for key in _FINAL if (x := self._entry(info, key)) is not None), None)
        if isinstance(given, list) or getattr(given, "dtype", None) == np.dtype(object):
            rows = {index: given[index] for index in np.flatnonzero(ended).tolist()}  # type: ignore[index]
            return None if any(x is None for x in rows.values()) else {i: self._reading(x) for i, x in rows.items()}
        return None if given is None else _rows(self._reading(given, (self.num_envs,)), ended)

    def _successes(self, info: Any, ended: np.ndarray) -> dict[str, Any]:
        """Where there is a `final_info`, the other infos of an ended environment are already its next episode's."""
        final = self._entry(info, "final_info")
        if not self._success or all(self._entry(x, self._success) is None for x in (info, final)):
            return {}
        flags = self._flags(info, self._success)
        return {self._success: flags if final is None else np.where(ended, self._flags(final, self._success), flags)}

    def _flags(self, info: Any, key: str) -> np.ndarray:
        if isinstance(given := self._entry(info, key), list) or getattr(given, "dtype", None) == np.dtype(object):
            given = [bool(flag) for flag in given]
        return np.zeros(self.num_envs, bool) if given is None else self._numbers(given).astype(bool)

    @staticmethod
    def _entry(info: Any, key: str) -> Any:
        """Returns an entry of all environments, whether the infos are one mapping or one for each, or else None."""
        if info is None or isinstance(info, Mapping):
            return None if info is None else info.get(key)
        values = [single.get(key) if single else None for single in info]
        return values if any(value is not None for value in values) else None

    def _numbers(self, values: Any) -> np.ndarray:
        if (array := np.asarray(to_numpy(values))).size != self.num_envs:
            raise UsageError(f"A batch of {self.num_envs} must give as many rewards and flags, not {array.shape}.")
        return array.ravel()

    def _read(self, observations: Any) -> Any:
        leaf = observations
        while isinstance(leaf, Mapping | tuple):
            leaf = next(iter(leaf.values() if isinstance(leaf, Mapping) else leaf))
        self._device = leaf.device if isinstance(leaf, torch.Tensor) else None
        return self._reading(observations, (self.num_envs,))


def has_masks(env: Any) -> bool:
    """Returns whether a batch, or each of its environments, has the method `action_masks`."""
    if isinstance(env, VecEnv):
        return env.has_attr("action_masks")
    if isinstance(inner := getattr(env, "unwrapped", env), SyncVectorEnv | AsyncVectorEnv):
        return all(inner.call("has_wrapper_attr", "action_masks"))
    return _found(env, "action_masks") is not None


def _masks_by_method(env: Any) -> Any:
    if isinstance(env, VecEnv):
        return env.env_method("action_masks")
    method = _found(env, "action_masks")
    return method() if method else env.unwrapped.call("action_masks")


def _rows(observations: Any, chosen: np.ndarray) -> dict[int, Any]:
    if isinstance(observations, dict):
        return {index: {k: x[index] for k, x in observations.items()} for index in np.flatnonzero(chosen).tolist()}
    return {index: observations[index] for index in np.flatnonzero(chosen).tolist()}


logger = logging.getLogger(__name__)


class BatchTask:
    """Training and the final evaluation take turns on the batch `first`, since many simulators open only once."""

    def __init__(self, settings: GymSettings, first: Any, factory: Callable[[], Any]) -> None:
        self.settings, self._factory = settings, factory
        self._idle = [wrap(first, settings.wrappers)]
        self.close = weakref.finalize(self, _close_all, self._idle)
        self.has_reward, self.success, self.has_masks = settings.has_reward, settings.success, has_masks(self._idle[0])
        self.found: Findings | None = None
        given = {"horizon": settings.horizon, "short_steps": settings.short_steps, "workers": settings.workers}
        for name in filter(given.get, given) if settings.action_repeat == 1 else ["action_repeat"]:
            raise UsageError(
                f"env.{name} is for a factory of one environment, and this one returns a batch. Leave it out."
            )
        if isinstance(env := self._idle[0], VecEnv) and unwrap_vec_normalize(env):
            raise UsageError("The batch has VecNormalize, whose statistics would be lost. Return it without.")
        self.num_envs, observations, actions = layout_of(env)
        self._reading, self.statistics = Reading(observations, settings.find_images), RunningStatistics()
        self._reading.warn_of_left_out()
        self.statistics.attach(env, learns=True)
        actions = (
            bounded(actions, settings.action_limit) if lacks_bounds(actions) and settings.action_limit else actions
        )
        reset = (lambda: (env.reset(), env.reset_infos)) if isinstance(env, VecEnv) else env.reset
        self.has_masks = self.has_masks or starts_with_mask(actions, reset)
        native = native_form(observations, self._reading.space, actions, self.has_masks)
        self.signature = Signature(
            self._reading.space, standard_actions(actions), {"wrappers": plain(settings.wrappers)}, native
        )

    def make(self, num_envs: int, purpose: Purpose) -> Batch:
        """Returns a batch of the factory's own size."""
        if purpose == "film":
            self.make_one()
        is_endless = purpose == "train" and not (found := self._findings()).lengths and not found.limit
        return self._open(learns=purpose == "train", limit=found.limited().limit if is_endless else None)

    def _open(self, learns: bool, limit: int | None) -> UserBatch:
        env = self._idle.pop() if self._idle else wrap(self._factory(), self.settings.wrappers)
        self.statistics.attach(env, learns)
        scoring: Any = {"has_reward": self.has_reward, "success": self.success}
        return UserBatch(env, self.signature, self._reading, **scoring, limit=limit, release=self._idle.append)

    def make_one(self, render: bool = False) -> NoReturn:
        raise UsageError("A batch cannot be drawn, or taken apart. For that, let env.factory return one environment.")

    def camera(self, cameras: int, replay: bool, trains: bool = True) -> NoReturn:
        self.make_one()

    def scored_envs(self, num_envs: int) -> int:
        return num_envs

    def probe(self) -> Findings:
        return self._findings().limited()

    def _findings(self) -> Findings:
        if self.found is None:
            limit = stated_limit(self._idle[0]) if self._idle else None
            with Generators(0).active(), closing(self._open(learns=True, limit=None)) as batch:
                self.found = _play_at_random(batch, limit)
            if not self.found.lengths and not self.found.limit:
                warn_of_added_limit(self.found.limited().limit, "Let the batch truncate its episodes for another.")
            if batch.loses_last_observations:
                logger.warning(
                    "The batch gives no final_obs in its infos, so each episode's last observation is taken to be the "
                    "one before. Isaac Lab gives it with compute_final_obs=True."
                )
        return self.found


def _play_at_random(batch: UserBatch, limit: int | None) -> Findings:
    """Plays as much as one environment would, and until each has ended and has then shown how it resets."""
    space, share = batch.single_action_space, -(-EPISODES // batch.num_envs)
    space.seed(0)
    batch.reset(seed=0)
    lengths: list[list[int]] = [[] for _ in range(batch.num_envs)]
    steps, terminates, times = np.zeros(batch.num_envs, int), False, list[float]()
    has_reset = np.zeros(batch.num_envs, bool)
    while len(times) < MOST_STEPS:
        if has_reset.all() and (min(map(len, lengths)) >= share or len(times) * batch.num_envs >= ENOUGH_STEPS):
            break
        actions, started = np.array([random_action(space, mask) for mask in batch.action_masks()]), time.perf_counter()
        _, _, terminated, truncated, info = batch.step(actions)
        times.append((time.perf_counter() - started) / batch.num_envs)
        if batch.overrun.min() >= OVERRUN:
            raise UsageError(NEVER_RESETS)
        has_reset |= np.array([bool(seen) for seen in lengths]) & (batch.overrun == 0)
        steps += ~info[VOID]
        for index in np.flatnonzero(info["game_over"]):
            lengths[index].append(int(steps[index]))
            terminates, limit = terminates or bool(terminated[index]), int(steps[index]) if truncated[index] else limit
            steps[index] = 0
    # Each environment has its share, because taking all would favour short episodes.
    taken = [length for seen in lengths for length in seen[:share]]
    return Findings(taken, terminates, limit, statistics.median(times))


def _close_all(batches: list[Any]) -> None:
    for batch in batches:
        batch.close()
