"""The plots."""

import io
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from prefrl.report.groups import Group
from prefrl.report.statistics import Aggregate, curves, mean_with_interval

_PALETTE = ("#2559c7", "#e07b00", "#0a9160", "#c2418f", "#56a8e0", "#a3362b", "#7b55c7", "#8a8f1c")
_GREY = "#6b7280"
_METRICS = {
    "true_return": ("True return", 1.0),
    "eval_return": ("True return in evaluation", 1.0),
    "success_rate": ("Success rate, %", 100.0),
    "learned_reward": ("Learned return per step", 1.0),
    "reward_accuracy": ("Accuracy on new labels, %", 100.0),
    "teacher_error_estimate": ("Estimated share of wrong labels, %", 100.0),
    "kl": ("KL to the starting model, nats", 1.0),
    "labels": ("Labels", 1.0),
    "rss_bytes": ("Memory, MB", 1e-6),
}
_NOT_FOR_BASELINES = ("learned_reward", "labels")


def colours(groups: Sequence[Group]) -> dict[str, str]:
    """Returns a colour for each label, so that a setting looks the same in every task."""
    labels = dict.fromkeys(x.label for x in groups if x.label != "reward=true")
    return {"reward=true": _GREY, **{label: _PALETTE[i % len(_PALETTE)] for i, label in enumerate(labels)}}


def task_figures(groups: Sequence[Group], colour: Mapping[str, str]) -> dict[str, Figure]:
    """Returns, by name, the figures that have anything to show."""
    figures = {metric: _over_steps(groups, metric, colour) for metric in _METRICS}
    figures["return_against_labels"] = _over_labels(groups, colour)
    return {name: figure for name, figure in figures.items() if figure.axes[0].lines}


def aggregate_figure(rows: Sequence[Aggregate]) -> Figure:
    figure, axes = _blank("", "Interquartile mean of normalised return", (6.4, 0.9 + 0.45 * len(rows)))
    for place, row in enumerate(rows):
        axes.plot([row.low, row.high], [place, place], color=_PALETTE[0], linewidth=8, alpha=0.3)
        axes.plot(row.score, place, "o", color=_PALETTE[0])
    axes.axvline(1, color=_GREY, linestyle="--", linewidth=1)
    axes.set_yticks(range(len(rows)), [textwrap.fill(row.label, 34) for row in rows], parse_math=False)
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlim=(min(0, *(row.low - 0.05 for row in rows)), None))
    axes.grid(visible=False, axis="y")
    return figure


def encoded(figure: Figure, kind: str, legend: bool = False) -> bytes:
    """Returns the figure as a file of the kind "svg" or "pdf"."""
    axes, file = figure.axes[0], io.BytesIO()
    if legend and axes.get_legend_handles_labels()[0] and not figure.legends:
        figure.legend(loc="outside lower center", frameon=False, fontsize=8)
    with matplotlib.rc_context({"pdf.fonttype": 42, "svg.hashsalt": "prefrl"}):  # Publishers refuse Type 3 fonts.
        figure.savefig(file, format=kind)
    return file.getvalue()


def _over_steps(groups: Sequence[Group], metric: str, colour: Mapping[str, str]) -> Figure:
    title, factor = _METRICS[metric]
    figure, axes = _blank(title, "Steps")
    for group in groups:
        steps, values = curves(group, metric)
        if values.size and not (group.is_baseline and metric in _NOT_FOR_BASELINES):
            _band(axes, steps, values * factor, group, colour)
    if metric in ("rss_bytes", "labels"):
        axes.set_ylim(0, 1.08 * axes.get_ylim()[1])
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return figure


def _over_labels(groups: Sequence[Group], colour: Mapping[str, str]) -> Figure:
    """Plots the return during training against the labels, with the final evaluation as a dot."""
    figure, axes = _blank("True return against labels", "Labels (dots: the final evaluation)")
    for group in groups:
        steps, values = curves(group, "true_return")
        if values.size and not group.is_baseline:
            _band(axes, curves(group, "labels", steps)[1].mean(axis=0), values, group, colour)
            if final := group.final("true_return"):
                labels = group.final("labels")
                axes.plot(sum(labels) / len(labels), sum(final) / len(final), "o", color=colour[group.label])
    for group in groups if axes.lines else ():
        if group.is_baseline and (final := group.final("true_return")):
            axes.axhline(sum(final) / len(final), **_style(group, colour))
    return figure


def _band(axes: Axes, x: Any, values: Any, group: Group, colour: Mapping[str, str]) -> None:
    mean, low, high = mean_with_interval(values)
    axes.plot(x, mean, marker="o" if len(x) == 1 else None, **_style(group, colour))
    axes.fill_between(x, low, high, color=colour[group.label], alpha=0.16, linewidth=0)


def _style(group: Group, colour: Mapping[str, str]) -> dict[str, Any]:
    label = textwrap.fill(group.label, 56).replace("$", r"\$")
    return {"color": colour[group.label], "linestyle": "--" if group.is_baseline else "-", "label": label}


def _blank(title: str, x_label: str, size: tuple[float, float] = (3.9, 2.8)) -> tuple[Figure, Axes]:
    figure = Figure(size, layout="constrained")
    axes = figure.subplots()
    axes.set_title(title, loc="left", fontsize=11, fontweight="bold")
    axes.set_xlabel(x_label, color=_GREY)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color("#c5c9d1")
    axes.tick_params(length=0, labelsize=9, labelcolor="#3d434e")
    axes.grid(axis="y", color="#e6e8ec")
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    return figure, axes
