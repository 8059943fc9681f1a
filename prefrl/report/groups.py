"""Groups the runs that differ only in their seed, and finds each group's baseline."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from prefrl.config.keys import differing, within
from prefrl.report.naming import names
from prefrl.report.stored import StoredRun

_TASK = ("env", "steps", "episodes")
_AGENT = ("agent", "demos", "demo.clone_updates", "method.explore", "eval")
"""With `_TASK`, the keys that bear on a run whatever its reward."""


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
        return self.runs[0].is_baseline

    @property
    def summaries(self) -> list[dict[str, Any]]:
        return [run.summary for run in self.runs]

    @property
    def exhibited(self) -> StoredRun:
        """The run that stands for the setting: the first that is complete, or else the one that has come furthest."""
        return next((x for x in self.runs if x.summary and not x.was_stopped), max(self.runs, key=lambda x: x.progress))

    def final(self, key: str) -> list[float]:
        """Returns the figure of each run that has finished and measured it."""
        return [run.summary[key] for run in self.runs if run.summary.get(key) is not None]

    def latest(self, key: str) -> list[float]:
        """Returns the figure of the finished runs or, if there is none, the latest one of the others."""
        return self.final(key) or [run.latest[key] for run in self.runs if run.latest.get(key) is not None]


def grouped(runs: Sequence[StoredRun]) -> list[Group]:
    """Groups the runs by task, and within it by settings. Baselines come last."""
    settings: dict[tuple[str, str], list[StoredRun]] = defaultdict(list)
    for run in runs:
        settings[run.task, json.dumps(run.settings, sort_keys=True)].append(run)
    ordered, tasks = list(settings.values()), [task for task, _ in settings]
    groups = [Group(x[0].task, label, *_by_seed(x)) for x, label in zip(ordered, names(ordered), strict=True)]
    return sorted(groups, key=lambda x: (tasks.index(x.task), x.is_baseline))


def _by_seed(runs: Sequence[StoredRun]) -> tuple[list[StoredRun], list[StoredRun]]:
    """Returns the run of each seed that has come furthest, and the others."""
    furthest = sorted(runs, key=lambda run: run.progress)
    kept = {run.path for run in {run.config["seed"]: run for run in furthest}.values()}
    return [run for run in runs if run.path in kept], [run for run in runs if run.path not in kept]


def has_same_task(first: Group, second: Group) -> bool:
    return first.task == second.task and not any(within(key, _TASK) for key in _differences(first, second))


def baseline_of(learned: Group, groups: Sequence[Group]) -> Group | str:
    """Returns the `reward=true` runs with the same task, agent and evaluation, or else the reason that there are none.

    Of several, it takes the one that was typed most like the learned setting.
    """
    baselines = [x for x in groups if x.is_baseline and x.task == learned.task and x.final("true_return")]
    if not baselines:
        return "its task has no finished run with reward=true"
    lacking = [[key for key in _differences(x, learned) if within(key, (*_TASK, *_AGENT))] for x in baselines]
    if all(lacking):
        settings, keys = learned.runs[0].settings, min(lacking, key=len)
        wanted = ["kind of agent"] if "agent._target_" in keys else [f"{key}={settings.get(key)}" for key in keys]
        return f"no finished run with reward=true has its {', '.join(wanted[:3])}{' and more' * (len(wanted) > 3)}"
    matching = [x for x, keys in zip(baselines, lacking, strict=True) if not keys]
    distances = [sum(not within(key, ["reward"]) for key in _differences(x, learned)) for x in matching]
    nearest = [x for x, distance in zip(matching, distances, strict=True) if distance == min(distances)]
    if any(within(key, ["reward"]) for x in nearest for key in _differences(x, nearest[0])):
        return f"several baselines suit it: {'; '.join(sorted(x.label for x in nearest))}"
    return min(nearest, key=lambda x: x.label)


def _differences(first: Group, second: Group) -> list[str]:
    return differing(first.runs[0].settings, second.runs[0].settings)
