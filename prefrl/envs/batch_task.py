"""The task whose factory returns a whole batch."""

import logging
import statistics
import time
import weakref
from collections.abc import Callable
from contextlib import closing
from typing import Any, NoReturn

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from prefrl.config.parts import GymSettings
from prefrl.envs.actions import bounded, lacks_bounds, random_action, standard_actions
from prefrl.envs.batch import VOID, Batch
from prefrl.envs.native import native_form
from prefrl.envs.observations import Reading
from prefrl.envs.own_batch import NEVER_RESETS, OVERRUN, UserBatch, has_masks, layout_of, stated_limit
from prefrl.envs.probe import ENOUGH_STEPS, EPISODES, MOST_STEPS, Findings, warn_of_added_limit
from prefrl.envs.replayable import Generators
from prefrl.envs.running_statistics import RunningStatistics
from prefrl.envs.task import Purpose, wrap
from prefrl.errors import UsageError
from prefrl.formats.signature import Signature
from prefrl.targets import plain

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
    steps, terminates, times, squares = np.zeros(batch.num_envs, int), False, list[float](), list[float]()
    has_reset = np.zeros(batch.num_envs, bool)
    while len(times) < MOST_STEPS:
        if has_reset.all() and (min(map(len, lengths)) >= share or len(times) * batch.num_envs >= ENOUGH_STEPS):
            break
        actions, started = np.array([random_action(space, mask) for mask in batch.action_masks()]), time.perf_counter()
        _, rewards, terminated, truncated, info = batch.step(actions)
        times.append((time.perf_counter() - started) / batch.num_envs)
        if batch.overrun.min() >= OVERRUN:
            raise UsageError(NEVER_RESETS)
        has_reset |= np.array([bool(seen) for seen in lengths]) & (batch.overrun == 0)
        steps += ~info[VOID]
        squares += [float(np.square(rewards[~info[VOID]]).mean())] if not info[VOID].all() else []
        for index in np.flatnonzero(info["game_over"]):
            lengths[index].append(int(steps[index]))
            terminates, limit = terminates or bool(terminated[index]), int(steps[index]) if truncated[index] else limit
            steps[index] = 0
    # Each environment has its share, because taking all would favour short episodes.
    taken = [length for seen in lengths for length in seen[:share]]
    return Findings(taken, terminates, limit, statistics.median(times), statistics.fmean(squares) ** 0.5)


def _close_all(batches: list[Any]) -> None:
    for batch in batches:
        batch.close()
