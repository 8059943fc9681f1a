"""The task whose factory returns a whole batch."""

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
from prefrl.envs.own_batch import OwnBatch, layout_of
from prefrl.envs.probe import Findings
from prefrl.envs.running_statistics import RunningStatistics
from prefrl.envs.task import Purpose, wrap
from prefrl.envs.watch import Watch
from prefrl.errors import UsageError
from prefrl.formats.signature import Signature
from prefrl.targets import plain

_PROBE_STEPS = 2_000


class BatchTask:
    """Training and the final evaluation take turns on the batch `first`, since many simulators open only once."""

    def __init__(self, settings: GymSettings, first: Any, factory: Callable[[], Any]) -> None:
        self.settings, self._factory = settings, factory
        self._idle = [wrap(first, settings.wrappers)]
        self.close = weakref.finalize(self, _close_all, self._idle)
        self.has_reward, self.success, self.has_masks = settings.has_reward, settings.success, False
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
        env = self._idle.pop() if self._idle else wrap(self._factory(), self.settings.wrappers)
        self.statistics.attach(env, learns=purpose == "train")
        own: Any = {"has_reward": self.has_reward, "success": self.success, "release": self._idle.append}
        return OwnBatch(env, self.signature, self._reading, **own)

    def make_one(self, render: bool = False) -> NoReturn:
        raise UsageError("A batch cannot be drawn, or taken apart. For that, let env.factory return one environment.")

    def camera(self, cameras: int, replay: bool, trains: bool = True) -> NoReturn:
        self.make_one()

    def scored_envs(self, num_envs: int) -> int:
        return num_envs

    def probe(self) -> Findings:
        """Plays until each environment has ended once."""
        lengths, terminates, limit, space = dict[int, int](), False, None, self.signature.action_space
        space.seed(0)
        with closing(Watch(batch := self.make(self.num_envs, "train"))) as env:
            env.reset(seed=0)
            for step in range(1, _PROBE_STEPS + 1):
                actions = np.array([random_action(space, mask) for mask in batch.action_masks()])
                _, _, terminated, truncated, info = env.step(actions)
                if len(lengths) == self.num_envs:  # This step has shown how the batch resets.
                    break
                for index in env.finished.keys() - lengths.keys():
                    lengths[index] = max(step - int(info[VOID][index]), 1)
                    terminates = terminates or bool(terminated[index])
                    limit = lengths[index] if truncated[index] else limit
        return Findings(list(lengths.values()), terminates, limit)


def _close_all(batches: list[Any]) -> None:
    for batch in batches:
        batch.close()
