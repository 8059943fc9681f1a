"""Where the agent plays: in this process, or on Ray."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm

from prefrl.agents.models import borrowed
from prefrl.agents.on_policy import OnPolicyAgent
from prefrl.agents.overlapped import OverlappedAgent, can_overlap
from prefrl.agents.recorder import Recorder
from prefrl.build.agent import build_learner
from prefrl.core import Candidates
from prefrl.envs.task import Task
from prefrl.envs.watch import Tally, Watch
from prefrl.errors import UsageError, missing_extra
from prefrl.hardware import CPU, Hardware, available_cpus
from prefrl.queries.candidates import RecentPlay
from prefrl.randomness import derive_seed
from prefrl.targets import Config, instantiate

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Rollouts:
    learner: Any
    play: Candidates
    tally: Tally
    figures: Callable[[], dict[str, float]] = dict
    """Further metrics."""


def build_task(config: Config, cpus: int | None = None) -> Task:
    return instantiate(config["env"], "env", threads=config["threads"] or cpus or available_cpus())


def build_rollouts(
    config: Config,
    task: Task,
    make: Callable[[int], Watch],
    keep: type[RecentPlay],
    hardware: Hardware,
    horizons: list[int] | None,
    lengths: tuple[int, int],
    model: BaseAlgorithm | None,
    threads: int,
    stack: ExitStack,
) -> Rollouts:
    num_envs = model.n_envs if model else task.num_envs
    window = max(config["window"], 2 * num_envs * lengths[1])
    if config["rollouts"].get("workers"):
        if model:
            raise UsageError("Workers build their own policy, so rollouts=ray needs the agent as a name or _target_.")
        return _on_ray(config, task, hardware, horizons, lengths, window, stack)
    env = stack.enter_context(closing(make(num_envs)))
    recorder = Recorder(env, derive_seed(config["seed"], "env"), task.has_reward)
    if model:
        stack.enter_context(borrowed(model, recorder))
    learner, play = build_learner(config, recorder, hardware, model), keep(lengths, window)
    if not config["agent"].get("overlap"):
        return Rollouts(learner, play, env.tally)
    if not (isinstance(learner, OnPolicyAgent) and can_overlap(learner.model)):
        logger.warning("agent.overlap is ignored: it needs Discrete actions and an actor-critic with one encoder.")
        return Rollouts(learner, play, env.tally)
    ahead = OverlappedAgent(learner.model, recorder, derive_seed(config["seed"], "agent"), env.tally, threads)
    stack.enter_context(closing(ahead))
    return Rollouts(ahead, play, ahead.tally)


def _on_ray(
    config: Config,
    task: Task,
    hardware: Hardware,
    horizons: list[int] | None,
    lengths: tuple[int, int],
    window: int,
    stack: ExitStack,
) -> Rollouts:
    settings = dict(config["rollouts"])
    for key in ("workers", "consumers"):
        if settings[key] > task.num_envs:
            raise UsageError(f"rollouts.{key}={settings[key]} cannot share env.num_envs={task.num_envs}. Raise that.")
    own = task.signature
    nowhere: Any = SimpleNamespace(
        num_envs=task.num_envs, single_observation_space=own.observation_space, single_action_space=own.action_space
    )
    local = build_learner(config, Recorder(nowhere, 0, False), hardware, None)
    if not isinstance(local, OnPolicyAgent) or hasattr(local.model.policy, "lstm_actor"):
        raise UsageError(f"rollouts=ray needs an on-policy agent without state, not {type(local.model).__name__}.")
    if config["agent"]["memory"] > 1 or config["method"]["explore"] or config["method"]["bonus"]:
        raise UsageError("rollouts=ray does not support agent.memory, method.explore or method.bonus.")
    if not find_spec("ray"):
        raise missing_extra("rollouts=ray", "ray")
    from prefrl.remote.agent import RemoteAgent
    from prefrl.remote.cluster import connected
    from prefrl.remote.pool import Pool

    stack.enter_context(connected(settings.pop("address"), settings["workers"]))
    make = partial(_worker, {**config, "threads": 1}, horizons)
    pool = stack.enter_context(closing(Pool(make, task.num_envs, **settings, lengths=lengths, window=window)))
    agent = RemoteAgent(local.model, pool, derive_seed(config["seed"], "agent"))
    return Rollouts(agent, pool, pool.tally, lambda: pool.figures)


def _worker(config: Config, horizons: list[int] | None, number: int, num_envs: int) -> tuple[Any, Watch]:
    """Runs on the cluster. The first worker has the seeds of a local run."""
    seed = derive_seed(config["seed"], f"worker {number}") if number else config["seed"]
    task = build_task(config)
    env = Watch(task.make(num_envs, "train"), horizons)
    recorder = Recorder(env, derive_seed(seed, "env"), task.has_reward, first_episode=number << 40)
    # The batch size is for updates, which a worker never makes.
    settings = {name: value for name, value in config["agent"].items() if name != "batch_size"}
    if "batch_size" in config["agent"]:
        settings["batch_size"] = max(2, settings["n_steps"] * num_envs) if "n_steps" in settings else 2
    return build_learner({**config, "seed": seed, "agent": settings}, recorder, CPU, None), env
