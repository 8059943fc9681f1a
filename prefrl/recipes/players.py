"""The steps of the online recipe that build its learner, and choose where that plays: here, ahead, or on Ray."""

import logging
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from prefrl.agents import custom
from prefrl.agents.building import build_learner
from prefrl.agents.sb3 import models as sb3
from prefrl.agents.sb3.learners import OffPolicyLearner
from prefrl.agents.sb3.starting import Start
from prefrl.compute.hardware import CPU, Hardware, available_cpus
from prefrl.compute.randomness import derive_seed
from prefrl.config.parts import Sb3Settings
from prefrl.config.sections import TrainSettings
from prefrl.core import Candidates
from prefrl.envs.camera import Camera
from prefrl.envs.task import Task, build_task
from prefrl.envs.user_batch import BatchTask
from prefrl.envs.watch import Scoreboard, Watch
from prefrl.errors import UsageError, missing_extra
from prefrl.play.player import Player, PlayerAhead, PlayerHere
from prefrl.play.recorder import Recorder
from prefrl.play.roles import Copyable, Learner
from prefrl.queries.candidates import FilmedPlay, RecentPlay
from prefrl.recipes.job import Job, rule_out

logger = logging.getLogger(__name__)


@dataclass
class Playground:
    """A task as training plays it, with the learner and its player."""

    job: Job[TrainSettings]
    task: Task
    camera: Camera | None
    opened: ExitStack = field(default_factory=ExitStack)
    """It closes the environments, which the final evaluation does before it opens its own."""
    learner: Learner = field(init=False)
    player: Player = field(init=False)
    play: Candidates = field(init=False)
    """The recent play, from which fragments are cut."""
    scoreboard: Scoreboard = field(init=False)
    _further: Mapping[str, float] = field(default_factory=dict)

    @property
    def num_envs(self) -> int:
        given = self.job.given("agent")
        return given.n_envs if isinstance(given, BaseAlgorithm) else self.task.num_envs

    @property
    def cpus(self) -> int:
        return self.job.settings.threads or self.job.cpus or available_cpus()

    def open(self, lengths: tuple[int, int], window: int, start: Start | None) -> None:
        """`lengths` are those of the shortest and the longest fragment. They are cut from `window` recent steps."""
        job, task, window = self.job, self.task, max(window, 2 * self.num_envs * lengths[1])
        job.stack.enter_context(self.opened)
        if on_ray := job.settings.rollouts.workers:
            self._refuse_what_ray_lacks()
            recorder = Recorder.without_env(task.signature, self.num_envs)
        else:
            env = self._make(self.num_envs)
            recorder = Recorder(env, job.seed("env"), task.has_reward, has_masks=task.has_masks)
        self.learner = build_learner(
            job.settings.agent, recorder, job.seed("agent"), job.hardware, job.stack, job.given("agent"), start
        )
        self._warn_of_ignored_masks()
        if on_ray:
            self._play_on_ray(lengths, window)
        else:
            self._play_here(env.scoreboard)
            self.play = FilmedPlay(lengths, window, self.camera.live) if self.camera else RecentPlay(lengths, window)

    def further_recorder(self) -> Recorder:
        """Returns one more environment, whose episodes have numbers of their own."""
        return Recorder(self._make(1), self.job.seed("explored env"), self.task.has_reward, first_episode=-1 << 40)

    def figures(self) -> dict[str, float | None]:
        figures: dict[str, float | None] = {**self._further, "episodes_ended": self.scoreboard.take_finished()}
        if self.task.success:
            figures["success_rate"] = float(np.mean(self.scoreboard.successes)) if self.scoreboard.successes else None
        return figures

    def _make(self, num_envs: int) -> Watch:
        env = self.camera.make(num_envs) if self.camera else self.task.make(num_envs, "train")
        watched = self.opened.enter_context(closing(Watch(env, success=self.task.success)))
        if env.num_envs != num_envs:
            raise UsageError(
                f"The factory's batch has {env.num_envs} environments, but {num_envs} are needed. Build the agent for "
                "that many, and leave out method.explore."
            )
        return watched

    def _play_here(self, scores: Scoreboard) -> None:
        job, learner, settings = self.job, self.learner, self.job.settings.agent
        overlap = getattr(learner.policy.model, "overlap", False)
        if not (overlap or (isinstance(settings, Sb3Settings) and not job.given("agent") and settings.overlap)):
            self.player, self.scoreboard = PlayerHere(learner.actor, job.seed("agent"), job.hardware.device), scores
            return
        threaded = self.cpus > 1
        if threaded and isinstance(learner, OffPolicyLearner) and not learner.actor.has_generator:
            logger.warning("This agent explores with NumPy's global generator, so with agent.overlap no seed repeats.")
        ahead = PlayerAhead(learner.actor, job.seed("agent"), job.hardware, scores, threaded)
        self.player, self.scoreboard = self.opened.enter_context(closing(ahead)), ahead.scoreboard

    def _play_on_ray(self, lengths: tuple[int, int], window: int) -> None:
        from prefrl.remote.cluster import connected
        from prefrl.remote.pool import Pool

        settings, stack, actor = self.job.settings, self.job.stack, self.learner.actor
        stack.enter_context(connected(settings.rollouts.address, settings.rollouts.workers or 1))
        self.scoreboard = Scoreboard(self.task.scored_envs(self.num_envs))
        make = partial(_worker, settings, actor.copier())
        pool = Pool(actor, make, settings.seed, settings.rollouts, self.scoreboard, lengths, window)
        self.player = self.play = stack.enter_context(closing(pool))
        self._further = pool.figures

    def _refuse_what_ray_lacks(self) -> None:
        settings = self.job.settings
        if isinstance(self.task, BatchTask):
            raise UsageError(
                "Ray's workers share out single environments, and this factory returns a batch. Use rollouts=local."
            )
        for key, count in (("workers", settings.rollouts.workers or 1), ("consumers", settings.rollouts.consumers)):
            if count > self.num_envs:
                raise UsageError(f"rollouts.{key}={count} cannot share env.num_envs={self.num_envs}. Raise that.")
        lacking = {"method.explore": settings.method.explore, "wrappers that keep statistics": self.task.statistics}
        rule_out("With rollouts=ray, all play is on workers that share nothing", lacking)
        if not find_spec("ray"):
            raise missing_extra("rollouts=ray", "ray")

    def _warn_of_ignored_masks(self) -> None:
        model = self.learner.policy.model
        obeys = sb3.takes_masks(model) if isinstance(model, BaseAlgorithm) else custom.takes_masks(model)
        if self.task.has_masks and not obeys:
            logger.warning("This agent ignores the task's action_masks. agent=qlambda and agent=ppo obey them.")


def _worker(
    settings: TrainSettings,
    copy_actor: Callable[[Recorder, Hardware, int], Copyable],
    number: int,
    num_envs: int,
    seed: int,
) -> tuple[Copyable, Scoreboard]:
    """Runs on the cluster, as the `number`th worker of the run."""
    task = build_task(settings.env, threads=1)
    env = Watch(task.make(num_envs, "train"), success=task.success)
    recorder = Recorder(env, derive_seed(seed, "env"), task.has_reward, number << 40, task.has_masks)
    return copy_actor(recorder, CPU, derive_seed(seed, "agent")), env.scoreboard
