"""Puts the report together, and writes the figures and the table beside it."""

import base64
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from prefrl.formats.storage import write_text
from prefrl.report.figures import aggregate_figure, encoded, legend_key, rating_figures, styles, task_figures
from prefrl.report.groups import Group, grouped
from prefrl.report.opening import commands, headline
from prefrl.report.papers import Subject, number, write_for_papers
from prefrl.report.statistics import Aggregate, aggregates, final_with_interval, mean_with_interval, not_normalised
from prefrl.report.stored import StoredRun
from prefrl.report.wording import caveats, describe_labels
from prefrl.runs.scores import RATING, SCORES


def write_report(
    runs: Sequence[StoredRun], path: Path, folder: Path | None, clips: int, say: Callable[[str], None]
) -> None:
    """Writes the report, with clips of up to `clips` settings. `folder` gets the figures and tables."""
    groups = grouped(runs)
    looks, rows, missing = styles(groups), aggregates(groups), not_normalised(groups)
    aggregate = aggregate_figure(rows) if rows else None
    figures = {Subject("", "", "aggregate"): aggregate} if aggregate else {}
    tasks: dict[str, dict[str, Any]] = {x.task: {"groups": [], "shown": []} for x in groups}
    for group in groups:
        tasks[group.task]["groups"].append(group)
    for name, task in tasks.items():
        task["figures"] = task_figures(task["groups"], looks)
        task["ratings"] = rating_figures(task["groups"], looks)
        task["rated"] = any(group.final(RATING) for group in task["groups"])
        task["notes"] = [sentence for group in task["groups"] for sentence in caveats(group)]
        task["scores"] = [key for key in SCORES if any(group.latest(key) for group in task["groups"])]
        figures |= {Subject(name, "", plot): figure for plot, figure in (task["ratings"] | task["figures"]).items()}
    said = [*_scales_in_words(rows), *missing, *(sentence for task in tasks.values() for sentence in task["notes"])]
    for group in sorted(groups, key=lambda x: (not x.exhibited.summary, x.is_baseline))[:clips]:
        from prefrl.report.exhibits import exhibit

        say(f"Filming {group.exhibited.path}")
        tasks[group.task]["shown"].append((group, shown := exhibit(group.exhibited)))
        figures |= {Subject(group.task, group.label, f"reward_{plot}"): x for plot, x in shown.figures.items()}
        said += [f"{group.exhibited.path}: {note}" for note in shown.notes]

    templates = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    templates.filters |= {"data": _data, "svg": _svg, "line": _line, "spread": _spread}
    templates.filters |= {"labels": describe_labels, "number": number, "commands": commands, "rating": _rating}
    page = templates.from_string(Path(__file__).with_name("report.html").read_text("utf-8"))
    keys = {label: legend_key(style) for label, style in looks.items()}
    normalised = {"rows": rows, "aggregate": aggregate, "missing": missing}
    write_text(
        path, page.render(tasks=tasks, runs=runs, groups=groups, keys=keys, headline=headline(groups), **normalised)
    )
    for sentence in dict.fromkeys(said):
        say(sentence)
    if folder:
        write_for_papers(folder, figures, groups, rows)


def _scales_in_words(rows: Sequence[Aggregate]) -> list[str]:
    return [
        f"On {x.task}, the normalised score runs from {number(x.untrained)}, the untrained policy's return, to "
        f"{number(x.trained)}, that of {x.baseline}."
        for row in rows
        for x in row.scales
    ]


def _data(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _svg(figure: Figure) -> str:
    return _data(encoded(figure, "svg"), "image/svg+xml")


def _line(values: np.ndarray, *others: np.ndarray | None) -> str:
    """Returns the points of a polyline in a box of 100 by 100, on a scale that holds `others` too."""
    everything = np.concatenate([values, *(x for x in others if x is not None)])
    heights = (values - everything.min()) / np.ptp(everything) if np.ptp(everything) else np.full(len(values), 0.5)
    return " ".join(f"{100 * (i + 0.5) / len(values):.2f},{95 - 90 * y:.1f}" for i, y in enumerate(heights))


def _rating(group: Group) -> str:
    figures = final_with_interval(group, RATING)
    return "{:.0f} ({:.0f} to {:.0f})".format(*(100 * x for x in figures)) if figures else "\N{EN DASH}"


def _spread(values: Sequence[float], factor: float = 1.0) -> str:
    """Returns the mean, and its interval if the seeds differ."""
    if not values:
        return "\N{EN DASH}"
    mean, low, high = (number(x * factor) for x in mean_with_interval(values))
    return mean if low == high else f"{mean} ({low} to {high})"
