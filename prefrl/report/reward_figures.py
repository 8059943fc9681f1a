"""The plots that explain a reward model."""

import textwrap

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from prefrl.report.figures import GREY, PALETTE, blank
from prefrl.rewards.explaining import Explanation, Gaze, Shape

_BARS = 8


def reward_figures(own: Explanation) -> dict[str, Figure]:
    """Returns the figures by name."""
    figures = {"inputs": _shares(own.inputs)} if own.shapes else {}
    figures |= {f"shape_{place}": _shape(shape) for place, shape in enumerate(own.shapes, 1)}
    return figures | {f"gaze_{place}": _gaze(gaze) for place, gaze in enumerate(own.gazes, 1)}


def _shares(inputs: dict[str, float]) -> Figure:
    figure, axes = blank("What drives the reward", "Share of its variation (%)", "")
    names = list(inputs)[:_BARS]
    axes.barh(range(len(names)), [100 * inputs[name] for name in names], 0.6, color=PALETTE[0])
    axes.set_yticks(range(len(names)), [_short(name, 20) for name in names], parse_math=False)
    axes.set(ylim=(max(len(names), 4) - 0.5, -0.5))
    axes.grid(visible=False, axis="y")
    return figure


def _shape(own: Shape) -> Figure:
    figure, axes = blank("", "", "Mean reward")
    axes.set_title(f"Along {_short(own.name, 28)}", loc="left", fontsize=11, fontweight="bold", parse_math=False)
    mean, low, high = own.rewards.mean(axis=0), own.rewards.min(axis=0), own.rewards.max(axis=0)
    if own.is_choice:
        axes.vlines(own.points, low, high, color=PALETTE[0], alpha=0.3, linewidth=5)
        axes.plot(own.points, mean, "o", color=PALETTE[0], markersize=4)
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    else:
        axes.fill_between(own.points, low, high, color=PALETTE[0], alpha=0.16, linewidth=0)
        axes.plot(own.points, mean, color=PALETTE[0])
    for left, right in ((own.points[0], own.labelled[0]), (own.labelled[1], own.points[-1])):
        if left < right:
            axes.axvspan(left, right, color=GREY, alpha=0.15, linewidth=0)
    if own.played is not None:
        counts, edges = np.histogram(own.played, 40, (own.points[0] - 1e-6, own.points[-1] + 1e-6))
        axes.stairs(
            0.2 * counts / max(counts.max(), 1),
            edges,
            fill=True,
            color=PALETTE[1],
            alpha=0.6,
            transform=axes.get_xaxis_transform(),
        )
    return figure


def _gaze(own: Gaze) -> Figure:
    figure, axes = blank("", "", "", (3.0, 3.2))
    axes.set_title(_short(own.caption, 30), loc="left", fontsize=11, fontweight="bold", parse_math=False)
    axes.imshow(np.sqrt(own.frame), cmap="gray", interpolation="nearest")
    tint = np.full((*own.weights.shape, 4), (1.0, 0.45, 0.0, 0.0))
    tint[..., 3] = 0.6 * own.weights / (own.weights.max() or 1)
    axes.imshow(tint, interpolation="nearest")
    axes.set_axis_off()
    return figure


def _short(text: str, width: int) -> str:
    return text if len(text) <= width else textwrap.wrap(text, width - 1)[0] + "…"
