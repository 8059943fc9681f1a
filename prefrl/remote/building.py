"""Builds an agent whose rollouts are played on Ray."""

from contextlib import ExitStack, closing
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING

from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from prefrl.agents.building import build_model, sb3_settings
from prefrl.agents.recorder import Recorder
from prefrl.agents.roles import ControlAgent
from prefrl.agents.sb3.models import takes_masks
from prefrl.agents.sb3.on_policy import OnPolicyAgent
from prefrl.compute.hardware import CPU, Hardware
from prefrl.compute.randomness import derive_seed
from prefrl.config.sections import TrainSettings
from prefrl.envs.batch_task import BatchTask
from prefrl.envs.task import Task, build_task
from prefrl.envs.watch import Scoreboard, Watch
from prefrl.errors import UsageError, missing_extra
from prefrl.targets import is_sb3, target_of

if TYPE_CHECKING:
    from prefrl.remote.pool import Pool


def build_on_ray(
    settings: TrainSettings,
    task: Task,
    hardware: Hardware,
    stack: ExitStack,
    *,
    lengths: tuple[int, int],
    window: int,
) -> tuple[ControlAgent, "Pool"]:
    if isinstance(task, BatchTask):
        raise UsageError(
            "Ray's workers share out single environments, and this factory returns a batch. Use rollouts=local."
        )
    rollouts, num_envs, seed = settings.rollouts, task.num_envs, derive_seed(settings.seed, "agent")
    workers = rollouts.workers or 1
    for key, count in (("workers", workers), ("consumers", rollouts.consumers)):
        if count > num_envs:
            raise UsageError(f"rollouts.{key}={count} cannot share env.num_envs={num_envs}. Raise that.")
    if not is_sb3(target_of(settings.agent, "agent")):
        raise UsageError("rollouts=ray needs an agent from stable-baselines3. Turn it off for an agent of your own.")
    own = sb3_settings(settings.agent)
    model = build_model(own, Recorder.without_env(task.signature, num_envs), hardware, seed)
    if not isinstance(model, OnPolicyAlgorithm) or hasattr(model.policy, "lstm_actor"):
        raise UsageError(f"rollouts=ray needs an on-policy agent without state, not {type(model).__name__}.")
    if own.memory > 1 or settings.method.explore or settings.method.bonus:
        raise UsageError("rollouts=ray does not support agent.memory, method.explore or method.bonus.")
    if task.statistics or takes_masks(model):
        raise UsageError("Ray's workers share no action masks, nor statistics of wrappers. Use rollouts=local.")
    if not find_spec("ray"):
        raise missing_extra("rollouts=ray", "ray")
    from prefrl.remote.agent import RemoteAgent
    from prefrl.remote.cluster import connected
    from prefrl.remote.pool import Pool

    stack.enter_context(connected(rollouts.address, workers))
    scoreboard = Scoreboard(task.scored_envs(num_envs))
    pool = Pool(partial(_worker, settings), num_envs, rollouts, scoreboard, lengths, window)
    return RemoteAgent(model, stack.enter_context(closing(pool)), seed), pool


def _worker(settings: TrainSettings, number: int, num_envs: int) -> tuple[OnPolicyAgent, Watch]:
    """Runs on the cluster. The first worker has the seeds of a local run."""
    seed = derive_seed(settings.seed, f"worker {number}") if number else settings.seed
    task, own = build_task(settings.env, threads=1), sb3_settings(settings.agent)
    env = Watch(task.make(num_envs, "train"), success=task.success)
    recorder = Recorder(env, derive_seed(seed, "env"), task.has_reward, first_episode=number << 40)
    if own.batch_size:  # It is for updates, which a worker never makes, but it must fit the worker's rollout.
        own = own.model_copy(update={"batch_size": max(2, (own.n_steps or 0) * num_envs)})
    seed = derive_seed(seed, "agent")
    model = build_model(own, recorder, CPU, seed)
    assert isinstance(model, OnPolicyAlgorithm)
    return OnPolicyAgent(model, recorder, seed), env
