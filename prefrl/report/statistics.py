"""Means over seeds and tasks, with 95% bootstrap intervals (Agarwal et al. 2021)."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from prefrl.report.groups import Group, baseline_of, grouped, has_same_task
from prefrl.report.stored import StoredRun
from prefrl.runs.scores import RATING, SCORES

_RESAMPLES = 10_000
_POINTS = 200
_RENEWED_BY = {"reward_accuracy": "labels", "teacher_error_estimate": "reward_version"}
"""These metrics are measured anew only in a round in which the other one has moved."""


@dataclass(frozen=True)
class Scale:
    """The returns that count as 0 and as 1 for a setting on one task."""

    task: str
    baseline: str
    untrained: float
    trained: float


@dataclass(frozen=True)
class Aggregate:
    label: str
    scales: list[Scale]
    runs: int
    score: float
    low: float
    high: float

    @property
    def tasks(self) -> list[str]:
        return [scale.task for scale in self.scales]


def mean_with_interval(values: Sequence[float] | np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the mean over the seeds, which are the first axis, and the ends of its interval. NaN is left out."""
    seeds, known = len(values), ~np.isnan(values)
    counts = np.random.default_rng(0).multinomial(seeds, np.full(seeds, 1 / seeds), _RESAMPLES)
    with np.errstate(invalid="ignore"):  # A resample may have no seed that reaches a point.
        resampled = counts @ np.nan_to_num(values) / (counts @ known)
    low, high = np.nanpercentile(resampled, [2.5, 97.5], axis=0)
    return np.nanmean(values, axis=0), low, high


def final_with_interval(group: Group, score: str) -> list[float] | None:
    """Returns a setting's mean final score and its interval. That of a rating also allows for the few answers."""
    if not (values := group.final(score)):
        return None
    mean, low, high = map(float, mean_with_interval(values))
    if score == RATING:
        below, above = (np.linalg.norm(np.subtract(group.final(f"rating_{x}"), values)) for x in ("low", "high"))
        low, high = min(low, mean - float(below) / len(values)), max(high, mean + float(above) / len(values))
    return [mean, low, high]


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


def measurements(run: StoredRun, metric: str) -> Iterator[tuple[int, float]]:
    """Yields the step and the value of each measurement once, although every round logs the latest one again."""
    for earlier, line in pairwise([{}, *run.metrics]):
        if (value := line.get(metric)) is None:
            continue
        if value != earlier.get(metric):
            is_new = True
        elif metric in _RENEWED_BY:
            is_new = line.get(_RENEWED_BY[metric]) != earlier.get(_RENEWED_BY[metric])
        elif metric in SCORES:  # Where episodes were not counted, only a whole number is likely to be reached twice.
            is_new = line.get("episodes_ended", float(value).is_integer())
        else:
            is_new = True
        if is_new:
            yield line["steps"], value


def curves(group: Group, metric: str, at: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Returns (points,) steps at which a seed was measured, and (seeds, points) values.

    A seed's values are NaN before its first measurement and after its last.
    """
    known = [list(measurements(run, metric)) for run in group.runs]
    series = [np.array(points, float).T for points in known if points]
    if not series:
        return np.empty(0), np.empty((0, 0))
    if at is None:
        at = np.unique(np.concatenate([steps for steps, _ in series]))
        at = at[np.unique(np.linspace(0, len(at) - 1, _POINTS).round().astype(int))]
    return at, np.array([np.interp(at, steps, values, left=np.nan, right=np.nan) for steps, values in series])


def aggregates(groups: Sequence[Group]) -> list[Aggregate]:
    """Returns a score per setting. It runs from 0, the return of its baseline untrained, to 1, that of it trained."""
    # Named anew, so that a run with another budget does not rename its task's other settings.
    beside = [x for x in groups if any(other.is_baseline and has_same_task(x, other) for other in groups)]
    groups = grouped([run for group in beside for run in group.runs])
    scores: dict[str, dict[Scale, np.ndarray]] = defaultdict(dict)
    for group in groups:
        if not (group.is_baseline or isinstance(scale := _scale(group, groups), str)):
            gains = np.array(group.final("true_return")) - scale.untrained
            scores[group.label][scale] = gains / (scale.trained - scale.untrained)
    return [
        Aggregate(label, list(by_task), sum(map(len, by_task.values())), *stratified_iqm([*by_task.values()]))
        for label, by_task in scores.items()
    ]


def not_normalised(groups: Sequence[Group]) -> list[str]:
    """Returns a sentence for each learned setting that has no score, if there is any baseline."""
    learned = [x for x in groups if not x.is_baseline and "agent" in x.runs[0].config]
    scales = [(x, _scale(x, groups)) for x in learned if any(other.is_baseline for other in groups)]
    return [f"“{x.label}” on {x.task} is not normalised: {scale}." for x, scale in scales if isinstance(scale, str)]


def _scale(group: Group, groups: Sequence[Group]) -> Scale | str:
    """Returns the setting's scale, or else the reason that it has none."""
    if isinstance(baseline := baseline_of(group, groups), str):
        return baseline
    if not group.final("true_return"):
        return "none of its runs has a final true return"
    starts = [run.untrained_return for run in baseline.runs if run.summary.get("true_return") is not None]
    if not (known := [x for x in starts if not isinstance(x, str)]):
        return str(starts[0])
    untrained, trained = float(np.mean(known)), float(np.mean(baseline.final("true_return")))
    if trained <= untrained:
        return f"{baseline.label} earns {trained:.4g}, which is no more than the untrained policy's {untrained:.4g}"
    return Scale(group.task, baseline.label, untrained, trained)
