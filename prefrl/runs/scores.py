"""The figures by which runs are compared with each other."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from prefrl.config.sections import TrainSettings

if TYPE_CHECKING:
    from prefrl.envs.task import Task

SCORES = ("true_return", "success_rate")
"""The keys of a summary that say how well the agent does."""


def shared_score(*summaries: Sequence[Mapping[str, Any]]) -> str | None:
    """Returns the key that compares these sets of runs, if each set has measured one.

    That is the true return. The success rate takes its place where the task has no reward, or has only paid zeros.
    """
    measured = [key for key in SCORES if all(any(x.get(key) is not None for x in runs) for runs in summaries)]
    if not measured:
        return None
    return measured[0] if any(x.get("true_return") for runs in summaries for x in runs) else measured[-1]


def sweeper_value(summary: Mapping[str, Any]) -> float:
    """Returns the final score of a run or, if it has none, its reward model's accuracy."""
    return summary[shared_score([summary]) or "reward_accuracy"] or 0.0


def untrained_return(task: "Task", run_dir: Path, settings: TrainSettings) -> float:
    """Returns the mean true return of the run's policy with fresh weights, on the episodes of its final evaluation.

    The actions are sampled, as at the start of training, since the likeliest action of fresh weights is arbitrary.
    """
    # Imported here, so that a sweep whose jobs have finished does not load torch.
    from prefrl.agents.saved import load_policy
    from prefrl.compute.hardware import CPU
    from prefrl.compute.randomness import derive_seed
    from prefrl.runs.evaluation import Evaluator

    policy, sampled = (
        load_policy(run_dir, CPU, trained=False)[0],
        settings.eval.model_copy(update={"deterministic": False}),
    )
    return fmean(Evaluator(policy, task, derive_seed(settings.seed, "eval"), sampled)()["true_returns"])
