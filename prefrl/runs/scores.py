"""The figures by which runs are compared with each other."""

from collections.abc import Mapping, Sequence
from typing import Any

SCORES = ("true_return", "success_rate")
"""The keys of a summary that say how well the agent does."""


def shared_score(*summaries: Sequence[Mapping[str, Any]]) -> str | None:
    """Returns the key that compares these sets of runs, if each set has measured one.

    That is the true return. The success rate takes its place where the task has no reward, or has given only zeros.
    """
    measured = [key for key in SCORES if all(any(x.get(key) is not None for x in runs) for runs in summaries)]
    if not measured:
        return None
    return measured[0] if any(x.get("true_return") for runs in summaries for x in runs) else measured[-1]


def sweeper_value(summary: Mapping[str, Any]) -> float:
    """Returns the final score of a run or, if it has none, its reward model's accuracy."""
    return summary[shared_score([summary]) or "reward_accuracy"] or 0.0
