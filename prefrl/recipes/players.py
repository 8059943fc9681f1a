"""Where the agent of the online recipe plays: in this process, or on Ray."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from prefrl.agents import own
from prefrl.agents.building import adopt_agent, build_agent
from prefrl.agents.recorder import Recorder
from prefrl.agents.roles import ControlAgent
from prefrl.agents.sb3 import models as sb3
from prefrl.agents.sb3.starting import Start
from prefrl.config.sections import TrainSettings
from prefrl.core import Candidates
from prefrl.envs.camera import Camera
from prefrl.envs.task import Task
from prefrl.envs.watch import Scoreboard, Watch
from prefrl.errors import UsageError
from prefrl.queries.candidates import FilmedPlay, RecentPlay
from prefrl.recipes.job import Job
from prefrl.remote.building import build_on_ray

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stage:
    """A task as training plays it."""

    job: Job[TrainSettings]
    task: Task
    camera: Camera | None
    opened: ExitStack = field(default_factory=ExitStack)
    """It closes the environments, which the final evaluation does before it opens its own."""

    def __post_init__(self) -> None:
        self.job.stack.enter_context(self.opened)

    @property
    def num_envs(self) -> int:
        given = self.job.given("agent")
        return given.n_envs if isinstance(given, BaseAlgorithm) else self.task.num_envs

    def make(self, num_envs: int) -> Watch:
        env = self.camera.make(num_envs) if self.camera else self.task.make(num_envs, "train")
        watched = self.opened.enter_context(closing(Watch(env, success=self.task.success)))
        if env.num_envs != num_envs:
            raise UsageError(
                f"The factory's batch has {env.num_envs} environments, but {num_envs} are needed. Build the agent for "
                "that many, and leave out method.explore."
            )
        return watched

    def further_recorder(self) -> Recorder:
        """Returns one more environment, whose episodes have numbers of their own."""
        return Recorder(self.make(1), self.job.seed("explored env"), self.task.has_reward, first_episode=-1 << 40)


@dataclass(frozen=True)
class Player:
    agent: ControlAgent
    play: Candidates
    scoreboard: Scoreboard
    has_success: bool
    further: Mapping[str, float] = field(default_factory=dict)

    def figures(self) -> dict[str, float | None]:
        rate = float(np.mean(self.scoreboard.successes)) if self.scoreboard.successes else None
        return {**self.further, **({"success_rate": rate} if self.has_success else {})}


def build_player(stage: Stage, lengths: tuple[int, int], window: int, start: Start | None) -> Player:
    """`lengths` are those of the shortest and the longest fragment, which are cut from the latest `window` steps."""
    job, task, given, seed = stage.job, stage.task, stage.job.given("agent"), stage.job.seed("agent")
    window = max(window, 2 * stage.num_envs * lengths[1])
    if job.settings.rollouts.workers:
        if given is not None:
            raise UsageError("Workers build their own policy, so rollouts=ray needs the agent as a name or _target_.")
        agent, pool = build_on_ray(job.settings, task, job.hardware, job.stack, lengths=lengths, window=window)
        return Player(agent, pool, pool.scoreboard, bool(task.success), pool.figures)
    env = stage.make(stage.num_envs)
    recorder = Recorder(env, job.seed("env"), task.has_reward)
    if given is None:
        agent, scoreboard = build_agent(
            job.settings.agent, recorder, seed, job.hardware, job.stack, env.scoreboard, start
        )
    else:
        agent, scoreboard = adopt_agent(given, recorder, seed, job.hardware, job.stack), env.scoreboard
    model = agent.policy.model
    if task.has_masks and not (sb3.takes_masks(model) if isinstance(model, BaseAlgorithm) else own.takes_masks(model)):
        logger.warning(
            "This agent ignores the task's action_masks. For one that heeds them, install sb3-contrib, and add "
            "agent=ppo agent._target_=sb3_contrib.MaskablePPO."
        )
    play = FilmedPlay(lengths, window, stage.camera.live) if stage.camera else RecentPlay(lengths, window)
    return Player(agent, play, scoreboard, bool(task.success))
