"""Means over seeds and tasks, with 95% bootstrap intervals (Agarwal et al. 2021)."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from prefrl.report.groups import Group, baseline_of, grouped, has_same_task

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
    baselines: list[str]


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


def improvement(tasks: Sequence[tuple[Sequence[float], Sequence[float]]]) -> tuple[float, float, float]:
    """Returns the chance that a run of the first setting beats one of the second on a random task, and its interval."""
    rng, chances, resampled = np.random.default_rng(0), [], []
    for first, second in tasks:
        wins = (1 + np.sign(np.subtract.outer(first, second))) / 2
        rows, columns = (rng.multinomial(n, np.full(n, 1 / n), _RESAMPLES) / n for n in wins.shape)
        chances.append(wins.mean())
        resampled.append((rows @ wins * columns).sum(axis=1))
    low, high = np.percentile(np.mean(resampled, axis=0), [2.5, 97.5])
    return float(np.mean(chances)), float(low), float(high)


def curves(group: Group, metric: str, at: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Returns (points,) steps at which a seed was measured, and (seeds, points) values.

    A seed's values are NaN before its first measurement and after its last.
    """
    known = [[(x["steps"], x[metric]) for x in run.metrics if x.get(metric) is not None] for run in group.runs]
    series = [np.array(points, float).T for points in known if points]
    if not series:
        return np.empty(0), np.empty((0, 0))
    if at is None:
        at = np.unique(np.concatenate([steps for steps, _ in series]))
        at = at[np.unique(np.linspace(0, len(at) - 1, _POINTS).round().astype(int))]
    return at, np.array([np.interp(at, steps, values, left=np.nan, right=np.nan) for steps, values in series])


def aggregates(groups: Sequence[Group]) -> list[Aggregate]:
    """Returns a score per setting. It runs from 0, its baseline's first logged return, to 1, its final one."""
    # Named anew, so that a run with another budget does not rename its task's other settings.
    beside = [x for x in groups if any(other.is_baseline and has_same_task(x, other) for other in groups)]
    groups = grouped([run for group in beside for run in group.runs])
    scores: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    baselines: dict[str, set[str]] = defaultdict(set)
    for group in groups:
        if not (group.is_baseline or isinstance(scale := _scale(group, groups), str)):
            baseline, zero, one = scale
            scores[group.label][group.task] = (np.array(group.final("true_return")) - zero) / (one - zero)
            baselines[group.label].add(baseline)
    return [
        Aggregate(
            label, list(own), sum(map(len, own.values())), *stratified_iqm([*own.values()]), sorted(baselines[label])
        )
        for label, own in scores.items()
    ]


def not_normalised(groups: Sequence[Group]) -> list[str]:
    """Returns a sentence for each learned setting that has no score, if there is any baseline."""
    learned = [x for x in groups if not x.is_baseline and "agent" in x.runs[0].config]
    scales = [(x, _scale(x, groups)) for x in learned if any(other.is_baseline for other in groups)]
    return [f"“{x.label}” on {x.task} is not normalised: {scale}." for x, scale in scales if isinstance(scale, str)]


def _scale(group: Group, groups: Sequence[Group]) -> tuple[str, float, float] | str:
    """Returns the baseline's name and the returns that count as 0 and 1, or else the reason that there are none."""
    if isinstance(baseline := baseline_of(group, groups), str):
        return baseline
    if not group.final("true_return"):
        return "none of its runs has a final true return"
    finished = [run for run in baseline.runs if run.summary.get("true_return") is not None]
    logged = [[x["true_return"] for x in run.metrics if x.get("true_return") is not None] for run in finished]
    if not any(logged):
        return f"{baseline.label} logged no return during training, which would count as 0"
    zero, one = np.mean([own[0] for own in logged if own]), np.mean(baseline.final("true_return"))
    if one <= zero:
        return f"{baseline.label} did not improve on its first return, {zero:.4g}"
    return baseline.label, float(zero), float(one)
