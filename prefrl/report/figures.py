"""The plots."""

import io
import textwrap
from collections.abc import Mapping, Sequence
from itertools import cycle
from statistics import fmean
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from prefrl.report.groups import Group
from prefrl.report.naming import BASELINE
from prefrl.report.statistics import Aggregate, curves, mean_with_interval
from prefrl.runs.scores import SCORES

PALETTE = ("#2559c7", "#e07b00", "#0a9160", "#c2418f", "#56a8e0", "#a3362b", "#7b55c7", "#8a8f1c")
GREY = "#6b7280"
_DASHES = ("-", (0, (5, 1.5, 1, 1.5)), (0, (1, 1.2)), (0, (8, 2)), (0, (3, 1, 1, 1, 1, 1)))
_MARKERS = "osD^vPX"
_METRICS = {
    "true_return": ("True return", "Return per episode", 1.0),
    "success_rate": ("Success rate", "Share of episodes (%)", 100.0),
    "eval_return": ("True return in evaluation", "Return per episode", 1.0),
    "eval_success_rate": ("Success rate in evaluation", "Share of episodes (%)", 100.0),
    "learned_reward": ("Learned reward", "Mean reward per step", 1.0),
    "reward_accuracy": ("Accuracy on new labels", "Share of labels (%)", 100.0),
    "teacher_error_estimate": ("Estimated wrong labels", "Share of labels (%)", 100.0),
    "kl": ("KL to the starting model", "Nats per conversation", 1.0),
    "labels": ("Labels", "Labels given", 1.0),
    "rss_bytes": ("Memory", "Resident memory (MB)", 1e-6),
}
_NOT_FOR_BASELINES = ("learned_reward", "labels")
_FINALS = {key: key for key in SCORES} | {"eval_return": "true_return", "eval_success_rate": "success_rate"}
"""By metric, the key of the summary that is drawn at the end of its curve."""
_AGAINST_LABELS = {"return_against_labels": "true_return", "success_against_labels": "success_rate"}
_LARGE_MARKS = " (large marks: the final evaluation)"
Styles = Mapping[str, Mapping[str, Any]]


def styles(groups: Sequence[Group]) -> Styles:
    """Returns each label's colour, dashes and marker, so that a setting looks the same in every task and in grey."""
    labels = dict.fromkeys(x.label for x in groups if x.label != BASELINE)
    rows = zip(labels, cycle(PALETTE), cycle(_DASHES), cycle(_MARKERS))
    looks = {label: {"color": colour, "linestyle": dashes, "marker": marker} for label, colour, dashes, marker in rows}
    return {BASELINE: {"color": GREY, "linestyle": "--", "marker": "x"}, **looks}


def task_figures(groups: Sequence[Group], looks: Styles) -> dict[str, Figure]:
    """Returns, by name, the figures that have anything to show."""
    lines = [line for group in groups for run in group.runs for line in (*run.metrics, run.summary)]
    measured = [metric for metric in _METRICS if any(line.get(metric) is not None for line in lines)]
    figures = {metric: _over_steps(groups, metric, looks) for metric in measured if metric in _FINALS}
    figures |= {name: _over_labels(groups, x, looks) for name, x in _AGAINST_LABELS.items() if x in measured}
    figures |= {metric: _over_steps(groups, metric, looks) for metric in measured if metric not in _FINALS}
    return {name: figure for name, figure in figures.items() if figure.axes[0].lines}


def rating_figures(groups: Sequence[Group], looks: Styles) -> dict[str, Figure]:
    """Returns, by name, the ratings of the policies of each run that was judged by itself, over steps and labels."""
    judged = [(group, run.verdict["ratings"]) for group in groups for run in group.runs if run.verdict]
    figures = {}
    for along in ("steps", "labels") if judged else ():
        figure, axes = blank(f"Rating against {along}", along.capitalize(), "Preferred to the others (%)")
        for place, (group, rated) in enumerate(judged):
            places, middle, low, high = np.array([[x[k] for k in (along, "rating", "low", "high")] for x in rated]).T
            is_first = all(group is not other for other, _ in judged[:place])
            axes.vlines(places, 100 * low, 100 * high, color=looks[group.label]["color"], alpha=0.35, linewidth=3)
            axes.plot(places, 100 * middle, markersize=5, **_style(group, looks) if is_first else looks[group.label])
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        _keep_to_shares(axes, 100)
        figures[f"rating_against_{along}"] = figure
    return figures


def aggregate_figure(rows: Sequence[Aggregate]) -> Figure:
    labels = [textwrap.fill(row.label, 34, break_on_hyphens=False) for row in rows]
    height = 0.9 + len(rows) * (0.25 + 0.17 * max(len(label.splitlines()) for label in labels))
    figure, axes = blank("", "Interquartile mean of normalised return", "Setting", (6.4, height))
    for place, row in enumerate(rows):
        axes.plot([row.low, row.high], [place, place], color=PALETTE[0], linewidth=8, alpha=0.3)
        axes.plot(row.score, place, "o", color=PALETTE[0])
    axes.axvline(1, color=GREY, linestyle="--", linewidth=1)
    axes.set_yticks(range(len(rows)), labels, parse_math=False)
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlim=(min(0, *(row.low - 0.05 for row in rows)), None))
    axes.grid(visible=False, axis="y")
    return figure


def encoded(figure: Figure, kind: str, legend: bool = False) -> bytes:
    """Returns the figure as a file of the kind "svg" or "pdf"."""
    axes, file = figure.axes[0], io.BytesIO()
    if legend and axes.get_legend_handles_labels()[0] and not figure.legends:
        # Below the figure, which grows around it, so that the plot keeps its size however many lines it names.
        figure.legend(loc="upper center", bbox_to_anchor=(0.5, 0), frameon=False, fontsize=8, handlelength=3)
    with matplotlib.rc_context({"pdf.fonttype": 42, "svg.hashsalt": "prefrl"}):  # Publishers refuse Type 3 fonts.
        figure.savefig(file, format=kind, bbox_inches="tight" if legend else None)
    return file.getvalue()


def _over_steps(groups: Sequence[Group], metric: str, looks: Styles) -> Figure:
    title, unit, factor = _METRICS[metric]
    figure, axes = blank(title, "Steps", unit)
    for group in groups:
        steps, values = curves(group, metric)
        if values.size and not (group.is_baseline and metric in _NOT_FOR_BASELINES):
            _band(axes, steps, values * factor, group, looks)
        if metric in _FINALS and (values.size or metric in SCORES):
            _final(axes, "steps", _FINALS[metric], group, looks, named=not values.size)
    if metric in ("rss_bytes", "labels"):
        axes.set_ylim(0, 1.08 * axes.get_ylim()[1])
    last = max((run.latest.get("steps") or 1 for group in groups for run in group.runs), default=1)
    axes.set_xlim(0, max(1.05 * last, axes.get_xlim()[1]))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    _keep_to_shares(axes, factor)
    return figure


def _over_labels(groups: Sequence[Group], score: str, looks: Styles) -> Figure:
    """Plots a score during training against the labels, with each baseline's final one as a level line."""
    title, unit, factor = _METRICS[score]
    figure, axes = blank(f"{title} against labels", "Labels", unit)
    for group in groups:
        steps, values = curves(group, score)
        if not group.is_baseline and any(group.latest("labels")):
            if values.size:
                _band(axes, np.nanmean(curves(group, "labels", steps)[1], axis=0), values * factor, group, looks)
            _final(axes, "labels", score, group, looks, named=not values.size)
    for group in groups if axes.lines else ():
        if group.is_baseline and (final := group.final(score)):
            axes.axhline(factor * fmean(final), **_style(group, looks), markevery=[], markersize=4)
    axes.set_xlim(0, 1.05 * axes.get_xlim()[1])
    _keep_to_shares(axes, factor)
    return figure


def _keep_to_shares(axes: Axes, factor: float) -> None:
    """Gives percentages their whole range, so that a small change looks small."""
    if factor == 100:
        axes.set_ylim(-6, 106)


def _final(axes: Axes, along: str, score: str, group: Group, looks: Styles, named: bool) -> None:
    """Draws the final evaluation as a large mark with its interval. It is `named` in the legend if no curve is."""
    if not (runs := [run.summary for run in group.runs if run.summary.get(score) is not None]):
        return
    mean, low, high = mean_with_interval([_METRICS[score][2] * summary[score] for summary in runs])
    place, style = fmean(x[along] for x in runs), _style(group, looks) if named else looks[group.label]
    axes.vlines(place, low, high, color=style["color"], alpha=0.35, linewidth=3)
    axes.plot(place, mean, **{**style, "linestyle": "none"}, markersize=9, markeredgewidth=1.5, fillstyle="none")
    axes.set_xlabel(along.capitalize() + _LARGE_MARKS)


def _band(axes: Axes, x: Any, values: Any, group: Group, looks: Styles) -> None:
    mean, low, high = mean_with_interval(values)
    style, seeds = _style(group, looks), (~np.isnan(values)).sum(axis=0)
    axes.plot(x, mean, markevery=max(len(x) // 6, 1), markersize=4, **style)
    axes.fill_between(x, low, high, color=style["color"], alpha=0.16, linewidth=0)
    for place in np.flatnonzero(np.diff(seeds)) + 1:  # From here on, so many seeds are behind the line.
        where: dict[str, Any] = {"xytext": (0, 14), "textcoords": "offset points", "ha": "center", "fontsize": 7}
        line = {"arrowstyle": "-", "color": style["color"], "linewidth": 0.6}
        axes.annotate(f"n={seeds[place]}", (x[place], mean[place]), color=style["color"], arrowprops=line, **where)


def _style(group: Group, looks: Styles) -> dict[str, Any]:
    return {**looks[group.label], "label": textwrap.fill(group.label, 52, break_on_hyphens=False).replace("$", r"\$")}


def legend_key(style: Mapping[str, Any]) -> Figure:
    """Draws a short piece of a setting's line, which stands before its name in the report's table."""
    figure = Figure((0.5, 0.16))
    figure.add_axes((0, 0, 1, 1), frame_on=False, xticks=[], yticks=[]).plot([0, 0, 0], markevery=[1], **style)
    return figure


def blank(title: str, x_label: str, y_label: str, size: tuple[float, float] = (3.9, 2.8)) -> tuple[Figure, Axes]:
    figure = Figure(size, layout="constrained")
    axes = figure.subplots()
    axes.set_title(title, loc="left", fontsize=11, fontweight="bold")
    axes.set_xlabel(x_label, color=GREY)
    axes.set_ylabel(y_label, color=GREY)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color("#c5c9d1")
    axes.tick_params(length=0, labelsize=9, labelcolor="#3d434e")
    axes.grid(axis="y", color="#e6e8ec")
    axes.set_axisbelow(True)
    axes.margins(y=0.08)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    return figure, axes
