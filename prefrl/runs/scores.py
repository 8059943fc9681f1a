"""Finds the runs that a user names, and the figure by which they are compared with each other."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from prefrl.errors import UsageError
from prefrl.runs.directory import CONFIG_FILE, RUN_FORMAT, STAGES_FOLDER

SCORES = ("true_return", "success_rate")
"""The keys of a summary that say how well the agent does."""
RATING = "rating"
"""A report adds this key to the summaries of runs that were judged together."""


def find_runs(paths: Sequence[Path]) -> list[Path]:
    """Returns each run once. A folder that is no run stands for those below it, without their earlier stages."""
    found: dict[Path, Path] = {}
    for path in paths:
        below = [path] if (path / CONFIG_FILE).is_file() else [x.parent for x in path.rglob(CONFIG_FILE) if _is_ours(x)]
        if not below:
            raise UsageError(f"{path} is not a run directory, and holds none.")
        found |= {
            x.resolve(): x for x in sorted(below) if not (x.parent.name == STAGES_FOLDER and x.parents[1] in below)
        }
    return list(found.values())


def _is_ours(config: Path) -> bool:
    """Weights & Biases and Hydra write files of the same name. One of ours that is damaged is still refused."""
    return bool(re.search(rf"(?m)^format: {RUN_FORMAT['format']}\b".encode(), config.read_bytes())) or (
        config.with_name("lock").exists()
    )


def shared_score(*summaries: Sequence[Mapping[str, Any]]) -> str | None:
    """Returns the key that compares these sets of runs, if each set has measured one.

    That is the true return. The success rate takes its place where the task has no reward, or has given only zeros.
    Without either, it is the rating.
    """
    measured = [key for key in SCORES if all(any(x.get(key) is not None for x in runs) for runs in summaries)]
    if not measured:
        return RATING if all(any(RATING in x for x in runs) for runs in summaries) else None
    return measured[0] if any(x.get("true_return") for runs in summaries for x in runs) else measured[-1]


def sweeper_value(summary: Mapping[str, Any]) -> float:
    """Returns the final score of a run or, if it has none, its reward model's accuracy."""
    return summary[shared_score([summary]) or "reward_accuracy"] or 0.0
