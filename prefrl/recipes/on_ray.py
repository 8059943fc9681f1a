"""Builds an agent whose rollouts are played on Ray."""

from contextlib import ExitStack, closing
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from prefrl.agents.recorder import Recorder
from prefrl.agents.roles import ControlAgent
from prefrl.compute.hardware import CPU, Hardware
from prefrl.compute.randomness import derive_seed
from prefrl.config.parts import Sb3Settings
from prefrl.config.sections import TrainSettings, validated
from prefrl.envs.task import Task
from prefrl.envs.watch import Watch
from prefrl.errors import UsageError, missing_extra
from prefrl.recipes.agent import adapted, build_model, build_task

if TYPE_CHECKING:
    from prefrl.remote.pool import Pool


def build_on_ray(
    settings: TrainSettings,
    task: Task,
    hardware: Hardware,
    stack: ExitStack,
    *,
    horizons: list[int] | None,
    lengths: tuple[int, int],
    window: int,
) -> tuple[ControlAgent, "Pool"]:
    rollouts, seed = settings.rollouts, derive_seed(settings.seed, "agent")
    workers = rollouts.workers or 1
    for key, count in (("workers", workers), ("consumers", rollouts.consumers)):
        if count > task.num_envs:
            raise UsageError(f"rollouts.{key}={count} cannot share env.num_envs={task.num_envs}. Raise that.")
    own = validated(Sb3Settings, settings.agent.as_dict(), "agent")
    model = build_model(own, Recorder.without_env(task.signature, task.num_envs), hardware, seed)
    if not isinstance(model, OnPolicyAlgorithm) or hasattr(model.policy, "lstm_actor"):
        raise UsageError(f"rollouts=ray needs an on-policy agent without state, not {type(model).__name__}.")
    if own.memory > 1 or settings.method.explore or settings.method.bonus:
        raise UsageError("rollouts=ray does not support agent.memory, method.explore or method.bonus.")
    if not find_spec("ray"):
        raise missing_extra("rollouts=ray", "ray")
    from prefrl.remote.agent import RemoteAgent
    from prefrl.remote.cluster import connected
    from prefrl.remote.pool import Pool

    stack.enter_context(connected(rollouts.address, workers))
    make = partial(_worker, settings.model_copy(update={"threads": 1}), own, horizons)
    pool = Pool(make, task.num_envs, workers, rollouts.consumers, rollouts.timeout, lengths, window)
    return RemoteAgent(model, stack.enter_context(closing(pool)), seed), pool


def _worker(
    settings: TrainSettings, own: Sb3Settings, horizons: list[int] | None, number: int, num_envs: int
) -> tuple[Any, Watch]:
    """Runs on the cluster. The first worker has the seeds of a local run."""
    seed = derive_seed(settings.seed, f"worker {number}") if number else settings.seed
    task = build_task(settings)
    env = Watch(task.make(num_envs, "train"), horizons, success=task.success)
    recorder = Recorder(env, derive_seed(seed, "env"), task.has_reward, first_episode=number << 40)
    if own.batch_size:  # It is for updates, which a worker never makes, but it must fit the worker's rollout.
        own = own.model_copy(update={"batch_size": max(2, (own.n_steps or 0) * num_envs)})
    seed = derive_seed(seed, "agent")
    return adapted(build_model(own, recorder, CPU, seed), recorder, seed), env
