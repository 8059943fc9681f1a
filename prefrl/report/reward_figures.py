"""The plots that explain a reward model."""

import textwrap

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from prefrl.report.figures import GREY, PALETTE, blank
from prefrl.rewards.explaining import Explanation, Gaze, Shape, percent

_BARS = 8


def reward_figures(found: Explanation) -> dict[str, Figure]:
    """Returns the figures by name."""
    figures = {"inputs": _shares(found.inputs)} if any(found.inputs.values()) else {}
    shapes = {f"shape_{place}": _shape(shape) for place, shape in enumerate(found.shapes, 1)}
    limits = [figure.axes[0].get_ylim() for figure in shapes.values()]
    for figure in shapes.values():  # On a scale of its own, a slight dependence would look as steep as the main one.
        figure.axes[0].set_ylim(np.min(limits), np.max(limits))
    figures |= shapes
    return figures | {f"gaze_{place}": _gaze(gaze) for place, gaze in enumerate(found.gazes, 1)}


def _shares(inputs: dict[str, float]) -> Figure:
    figure, axes = blank("What drives the reward", "Share of its variation (%)", "")
    bars = list(inputs.items())
    if rest := bars[_BARS - 1 :] * (len(bars) > _BARS):
        bars[_BARS - 1 :] = [(f"{len(rest)} others", sum(share for _, share in rest))]
    drawn = axes.barh(range(len(bars)), [100 * share for _, share in bars], 0.6, color=PALETTE[0])
    axes.bar_label(drawn, [percent(share) for _, share in bars], padding=3, fontsize=8, color=GREY)
    axes.set_yticks(range(len(bars)), [_short(name, 20) for name, _ in bars], parse_math=False)
    axes.set(ylim=(max(len(bars), 4) - 0.5, -0.5), xlim=(0, 125), xticks=range(0, 101, 25))
    axes.grid(visible=False, axis="y")
    return figure


def _shape(shape: Shape) -> Figure:
    figure, axes = blank("", "", "Mean reward")
    axes.set_title(f"Along {_short(shape.name, 28)}", loc="left", fontsize=11, fontweight="bold", parse_math=False)
    mean, low, high = shape.rewards.mean(axis=0), shape.rewards.min(axis=0), shape.rewards.max(axis=0)
    if shape.is_choice:
        axes.vlines(shape.points, low, high, color=PALETTE[0], alpha=0.3, linewidth=5)
        axes.plot(shape.points, mean, "o", color=PALETTE[0], markersize=4)
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    else:
        axes.fill_between(shape.points, low, high, color=PALETTE[0], alpha=0.16, linewidth=0)
        axes.plot(shape.points, mean, color=PALETTE[0])
    for left, right in ((shape.points[0], shape.labelled[0]), (shape.labelled[1], shape.points[-1])):
        if left < right:
            axes.axvspan(left, right, color=GREY, alpha=0.15, linewidth=0)
    if shape.played is not None:
        counts, edges = np.histogram(shape.played, 40, (shape.points[0] - 1e-6, shape.points[-1] + 1e-6))
        axes.stairs(
            0.2 * counts / max(counts.max(), 1),
            edges,
            fill=True,
            color=PALETTE[1],
            alpha=0.6,
            transform=axes.get_xaxis_transform(),
        )
    return figure


def _gaze(gaze: Gaze) -> Figure:
    figure, axes = blank("", "", "", (3.0, 3.2))
    axes.set_title(_short(gaze.caption, 30), loc="left", fontsize=11, fontweight="bold", parse_math=False)
    axes.imshow(np.sqrt(gaze.frame), cmap="gray", interpolation="nearest")
    tint = np.full((*gaze.weights.shape, 4), (1.0, 0.45, 0.0, 0.0))
    tint[..., 3] = 0.6 * gaze.weights / (gaze.weights.max() or 1)
    axes.imshow(tint, interpolation="nearest")
    axes.set_axis_off()
    return figure


def _short(text: str, width: int) -> str:
    return text if len(text) <= width else textwrap.wrap(text, width - 1)[0] + "…"
