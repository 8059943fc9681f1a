"""The steps for a run that changes an agent which works: where it starts, and what it keeps pursuing."""

from contextlib import suppress
from pathlib import Path

from stable_baselines3.common.base_class import BaseAlgorithm

from prefrl.agents.objective import Objective
from prefrl.agents.saved import load_policy
from prefrl.agents.sb3.holding import Holding
from prefrl.agents.sb3.starting import Start, read_zip
from prefrl.compute.hardware import CPU
from prefrl.config.parts import FrozenSettings, Sb3Settings, TrainerSettings
from prefrl.config.sections import TrainSettings
from prefrl.core import RewardModel
from prefrl.envs.task import Task
from prefrl.errors import UsageError
from prefrl.recipes.job import Job, rule_out


def read_start(job: Job[TrainSettings], task: Task) -> Start | None:
    """A run that resumes reads its own agent, so the one that it started from may be gone."""
    settings, own = job.settings, job.settings.agent
    if not (isinstance(own, Sb3Settings) and own.init):
        return None
    others = {"rollouts=ray": settings.rollouts.workers, "agent.memory": own.memory > 1}
    others |= {"method.pretrain": job.learns and settings.method.pretrain}
    rule_out(
        "agent.init keeps a policy as it is", others | {"cloning demos": settings.demos and settings.demo.clone_updates}
    )
    if any(job.plan.directory.glob("checkpoints/*.safetensors")):
        with suppress(UsageError):  # A class from a zip may have no import path, and is then read from there again.
            return Start.of(load_policy(job.plan.directory, CPU)[0].model, own.init)
    if not (path := Path(own.init).expanduser()).exists():
        hint = f" Did you mean {path}.zip?" if Path(f"{path}.zip").exists() else ""
        raise UsageError(f"agent.init={own.init} is neither a run's directory nor a file.{hint}")
    if path.is_file() and path.suffix != ".safetensors":
        start = read_zip(path, own.init_statistics)
    else:
        policy, signature = load_policy(path, CPU)
        if not isinstance(policy.model, BaseAlgorithm):
            raise UsageError(f"agent.init takes an agent of stable-baselines3, and that of {path} is one of your own.")
        task.signature.require(signature, f"The agent of {path}")
        start = Start.of(policy.model, str(path))
        task.statistics.load(path if path.is_dir() else path.parent)
    start.require_spaces(task.signature)
    return start


def task_weight(job: Job[TrainSettings]) -> float:
    own = job.settings.reward
    return own.task_weight if isinstance(own, TrainerSettings | FrozenSettings) else 0.0


def objective_for(
    job: Job[TrainSettings], reward: RewardModel, has_reward: bool, holding: Holding | None = None, whole: bool = False
) -> Objective | None:
    """Returns None if the agent pursues the learned reward alone."""
    own, weight = job.settings.agent, task_weight(job)
    if weight and not has_reward:
        raise UsageError("reward.task_weight adds the task's own reward, and this task has none. Leave it out.")
    anchor = own.anchor if holding and isinstance(own, Sb3Settings) else 0.0
    if not (weight or anchor):
        return None
    penalty = holding.distances if holding else None
    return Objective(reward, job.seed("objective"), task_weight=weight, anchor=anchor, penalty=penalty, whole=whole)
