"""Means over seeds and tasks, with 95% bootstrap intervals (Agarwal et al. 2021)."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from prefrl.report.groups import Group, baseline_of, grouped

_RESAMPLES = 10_000
_POINTS = 200


@dataclass(frozen=True)
class Aggregate:
    label: str
    tasks: list[str]
    runs: int
    score: float
    low: float
    high: float


def mean_with_interval(values: Sequence[float] | np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the mean over the seeds, which are the first axis, and the ends of its interval. NaN is left out."""
    seeds, known = len(values), ~np.isnan(values)
    counts = np.random.default_rng(0).multinomial(seeds, np.full(seeds, 1 / seeds), _RESAMPLES)
    with np.errstate(invalid="ignore"):  # A resample may have no seed that reaches a point.
        resampled = counts @ np.nan_to_num(values) / (counts @ known)
    low, high = np.nanpercentile(resampled, [2.5, 97.5], axis=0)
    return np.nanmean(values, axis=0), low, high


def interquartile_mean(values: np.ndarray) -> np.ndarray:
    """Returns the mean along the last axis, without the lowest and the highest quarter."""
    cut = values.shape[-1] // 4
    return np.sort(values)[..., cut : values.shape[-1] - cut].mean(axis=-1)


def stratified_iqm(scores: Sequence[np.ndarray]) -> tuple[float, float, float]:
    """Returns the interquartile mean of all scores, and its interval from resampling the seeds of each task."""
    rng = np.random.default_rng(0)
    resampled = np.concatenate([rng.choice(task, (_RESAMPLES, len(task))) for task in scores], axis=1)
    low, high = np.percentile(interquartile_mean(resampled), [2.5, 97.5])
    return float(interquartile_mean(np.concatenate(scores))), float(low), float(high)


def curves(group: Group, metric: str, at: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Returns (points,) steps and (seeds, points) values, which are NaN where a seed has ended."""
    known = [[(x["steps"], x[metric]) for x in run.metrics if x.get(metric) is not None] for run in group.runs]
    series = [np.array(points, float).T for points in known if points]
    if not series:
        return np.empty(0), np.empty((0, 0))
    if at is None:
        first, last = min(steps[0] for steps, _ in series), max(steps[-1] for steps, _ in series)
        at = np.linspace(first, last, _POINTS if last > first else 1)
    return at, np.array([np.interp(at, steps, values, right=np.nan) for steps, values in series])


def aggregates(groups: Sequence[Group]) -> list[Aggregate]:
    """Returns a score per setting. It runs from 0, the baseline's first logged return, to 1, its final one."""
    scores: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    # Named anew, so that a run without a baseline does not rename its task's other settings.
    groups = grouped([run for group in groups if baseline_of(group, groups) for run in group.runs])
    for group in groups:
        baseline = None if group.is_baseline else baseline_of(group, groups)
        if baseline and baseline.final("true_return") and group.final("true_return"):
            logged = curves(baseline, "true_return", np.zeros(1))[1]
            if logged.size and (span := np.mean(baseline.final("true_return")) - logged.mean()) > 0:
                scores[group.label][group.task] = (np.array(group.final("true_return")) - logged.mean()) / span
    return [
        Aggregate(label, list(tasks), sum(map(len, tasks.values())), *stratified_iqm(list(tasks.values())))
        for label, tasks in scores.items()
    ]
