"""Reads runs, and groups those that differ only in their seed."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prefrl.config.keys import leaves, within
from prefrl.errors import UsageError
from prefrl.runs.directory import CONFIG_FILE, read_metrics, read_settings, read_summary, task_name
from prefrl.runs.planning import INCIDENTAL

_ROLES = ("agent", "reward", "teacher", "queries")
_UNNAMED = (*INCIDENTAL, "seed", "max_pending", "wandb", "eval.every")
BASELINE = "reward=true"


@dataclass(frozen=True)
class StoredRun:
    path: Path
    config: dict[str, Any]
    metrics: list[dict[str, Any]]
    summary: dict[str, Any]
    """The summary, which is empty until the run has finished."""

    @property
    def latest(self) -> dict[str, Any]:
        """The summary or, until there is one, the same figures from the last round."""
        if self.summary or not self.metrics:
            return self.summary
        return {**self.metrics[-1], "peak_rss_bytes": max(x.get("rss_bytes") or 0 for x in self.metrics)}

    @property
    def settings(self) -> dict[str, Any]:
        """What makes this run another experiment, with a short name for each role's class."""
        flat = {k: v for k, v in leaves(self.config).items() if not within(k, _UNNAMED)}
        if "teacher.model" in flat:  # They are all that a model knows of its task.
            flat["teacher.instructions"] = self.config["teacher"].get("instructions")
        kinds = {role: flat.pop(f"{role}._target_", "") for role in _ROLES}
        kinds["reward"] = flat.pop("reward.network._target_", kinds["reward"])
        names = {
            role: str(path).rpartition(".")[2].lower().replace("truereward", "true") for role, path in kinds.items()
        }
        return {**names, **flat}


@dataclass(frozen=True)
class Group:
    task: str
    label: str
    runs: list[StoredRun]
    """One run of each seed."""
    duplicates: Sequence[StoredRun] = ()
    """The further runs of those seeds, which are not counted."""

    @property
    def is_baseline(self) -> bool:
        return self.runs[0].settings["reward"] == "true"

    def final(self, key: str) -> list[float]:
        """Returns the figure of each run that has finished and measured it."""
        return [run.summary[key] for run in self.runs if run.summary.get(key) is not None]

    def latest(self, key: str) -> list[float]:
        """Returns the figure of the finished runs or, if there is none, the latest one of the others."""
        return self.final(key) or [run.latest[key] for run in self.runs if run.latest.get(key) is not None]


def read_runs(paths: Sequence[Path]) -> list[StoredRun]:
    """Reads the runs. A folder that is not a run stands for the runs below it, as a sweep's does."""
    found: dict[Path, Path] = {}
    for path in paths:
        below = [path] if (path / CONFIG_FILE).is_file() else sorted(x.parent for x in path.rglob(CONFIG_FILE))
        below = [x for x in below if x == path or (x / "lock").exists()]
        if not below:
            raise UsageError(f"{path} is not a run directory, and holds none.")
        found |= {x.resolve(): x for x in below}
    return [StoredRun(x, read_settings(x).as_dict(), read_metrics(x), read_summary(x) or {}) for x in found.values()]


def grouped(runs: Sequence[StoredRun]) -> list[Group]:
    """Groups the runs by task, and within it by settings. Baselines come last."""
    tasks: dict[str, dict[str, list[StoredRun]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        name = task_name(run.config) if "env" in run.config else f"fit to {Path(run.config['data']).name}"
        tasks[name][json.dumps(run.settings, sort_keys=True)].append(run)
    groups = []
    for task, experiments in tasks.items():
        settings = [same[0].settings for same in experiments.values()]
        own = [Group(task, _label(same[0].settings, settings), *_by_seed(same)) for same in experiments.values()]
        groups += sorted(own, key=lambda x: x.is_baseline)
    return groups


def _by_seed(runs: Sequence[StoredRun]) -> tuple[list[StoredRun], list[StoredRun]]:
    """Returns the run of each seed that has come furthest, and the others."""
    furthest = sorted(runs, key=lambda run: (bool(run.summary), run.latest.get("steps", 0)))
    kept = {run.path for run in {run.config["seed"]: run for run in furthest}.values()}
    return [run for run in runs if run.path in kept], [run for run in runs if run.path not in kept]


def baseline_of(learned: Group, groups: Sequence[Group]) -> Group | None:
    """Returns the `reward=true` runs with the same environment, algorithm and steps."""

    def work(of: Group) -> dict[str, Any]:
        return {k: v for k, v in of.runs[0].settings.items() if k in ("agent", "steps") or k.startswith("env.")}

    return next((x for x in groups if x.is_baseline and work(x) == work(learned)), None)


def _label(own: dict[str, Any], everyone: Sequence[dict[str, Any]]) -> str:
    """Names a setting by what differs. A role's keys are compared only among the runs with the same class for it."""
    baseline = own["reward"] == "true"
    peers = [x for x in everyone if (x["reward"] == "true") == baseline]
    parts = [BASELINE] if baseline else []
    for key, value in own.items():
        role = key.partition(".")[0]
        if any(x.get(key) != value for x in peers if key in _ROLES or role not in _ROLES or x[role] == own[role]):
            parts.append(f"{key}={value if isinstance(value, str) else json.dumps(value)}")
    return " ".join(parts) or "learned reward"
