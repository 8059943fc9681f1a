"""The steps for a run that changes an agent which works: where it starts, and what it keeps pursuing."""

from prefrl.agents.objective import Objective
from prefrl.agents.sb3.holding import Holding
from prefrl.config.parts import FrozenSettings, Sb3Settings, TrainerSettings
from prefrl.config.sections import TrainSettings
from prefrl.core import RewardModel
from prefrl.errors import UsageError
from prefrl.recipes.job import Job
from prefrl.recipes.starting import read_start as read_start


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
