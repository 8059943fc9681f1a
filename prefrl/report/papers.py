"""The figures and tables that `--figures` writes for a paper."""

import csv
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple
from itertools import permutations
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from prefrl.formats.storage import replacing, write_text
from prefrl.report.figures import encoded
from prefrl.report.groups import Group
from prefrl.report.statistics import Aggregate, final_with_interval, improvement
from prefrl.runs.scores import RATING, SCORES, shared_score

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "…": r"\ldots{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX |= {sign: "\\" + sign for sign in "&%$#_{}"} | {"\n": " ", "\r": " "}
_RESULTS = (*SCORES, RATING)
_INTERVAL = r"95\% interval"
_FOOTNOTES = {r"$^\dagger$": "A callback stopped a run early.", r"$^\ddagger$": "Evaluation cut an episode short."}


class Subject(NamedTuple):
    """What a figure shows. The setting is empty for a plot of a whole task, and the task for one of all tasks."""

    task: str
    setting: str
    plot: str


def write_for_papers(
    folder: Path, figures: Mapping[Subject, Figure], groups: Sequence[Group], normalised: Sequence[Aggregate]
) -> None:
    names = _file_names(figures)
    for subject, figure in figures.items():
        for kind in ("svg", "pdf"):
            (folder / f"{names[subject]}.{kind}").write_bytes(encoded(figure, kind, legend=True))
    _write_csv(folder / "figures.csv", ["file", *Subject._fields], ([name, *x] for x, name in names.items()))
    columns = ["task", "setting", "seed", "run", "steps", "labels", "metric", "value"]
    _write_csv(folder / "metrics.csv", columns, _metrics(groups))
    columns = ["run", "steps", "labels", "rating", "low", "high"]
    judged = [(x, run, row) for x in groups for run in x.runs if run.verdict for row in run.verdict["ratings"]]
    rows = ([x.task, x.label, run.config["seed"], *(row[key] for key in columns)] for x, run, row in judged)
    _write_csv(folder / "ratings.csv", ["task", "setting", "seed", *columns], rows)
    _write_results(folder / "results", [x for x in groups if shared_score(x.summaries)])
    _write_improvement(folder / "improvement", groups)
    _write_csv(
        folder / "scales.csv",
        ["setting", "task", "baseline", "untrained_return", "baseline_return"],
        ([row.label, *astuple(scale)] for row in normalised for scale in row.scales),
    )


def number(value: Any) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _file_names(subjects: Collection[Subject]) -> dict[Subject, str]:
    """Returns a name for each plot. Tasks and settings whose names would be spelled alike also get a hash."""

    def spelled(task: str, setting: str) -> str:
        words = re.sub(r"(?<![\w.])-(?=[\d.])", " minus ", f"{task} {setting}".strip())
        return re.sub(r"[^a-z0-9]+", "-", words.lower())[:150]

    stems = {x[:2]: spelled(*x[:2]) for x in subjects}
    uses = Counter(stems.values())
    stems |= {x: f"{stem}-{zlib.crc32(repr(x).encode()):08x}" for x, stem in stems.items() if uses[stem] > 1}
    return {x: "-".join(filter(None, (stems[x[:2]], x.plot))) for x in subjects}


def _metrics(groups: Sequence[Group]) -> Iterator[list[Any]]:
    for group, run in ((x, y) for x in groups for y in x.runs):
        final = {key: run.summary.get(key) for key in ("steps", "labels")}
        for line in [*run.metrics, final | {f"final_{key}": run.summary.get(key) for key in _RESULTS}]:
            where = [group.task, group.label, run.config["seed"], str(run.path), line["steps"], line["labels"]]
            yield from ([*where, key, value] for key, value in line.items() if value is not None and key not in final)


def _write_results(path: Path, groups: Sequence[Group]) -> None:
    """The CSV file has every score, and the LaTeX table those that some setting has."""
    shown = [key for key in _RESULTS if any(x.final(key) for x in groups)] or [SCORES[0]]
    rows, lines, remarks = [], [], set[str]()
    for group in groups:
        scores = {key: final_with_interval(group, key) for key in _RESULTS}
        seeds = max(len(group.final(key)) for key in _RESULTS)
        flaws = sum(run.was_stopped for run in group.runs), sum(group.final("cut_episodes"))
        figures = [x for key in SCORES for x in scores[key] or ("", "", "")]
        rows.append([group.task, group.label, seeds, *figures, *flaws, *(scores[RATING] or ("", "", ""))])
        repeat = getattr(getattr(group.runs[0].typed, "env", None), "action_repeat", 1)
        rows[-1] += [max(group.final("labels"), default=""), repeat * max(group.final("steps"), default=0) or ""]
        signs = [sign for sign, count in zip(_FOOTNOTES, flaws, strict=True) if count]
        cells = [cell for key in shown for cell in _latex_figure(scores[key])]
        lines.append([_latex(group.task), _latex(group.label) + "".join(signs), str(seeds), *cells])
        remarks |= {*signs}
    columns = ["true_return", "low", "high", "success_rate", "success_low", "success_high"]
    columns += ["stopped_seeds", "cut_episodes", RATING, "rating_low", "rating_high", "labels", "simulator_steps"]
    _write_csv(path.with_suffix(".csv"), ["task", "setting", "seeds", *columns], rows)
    heads = ["Task", "Setting", "Seeds", *(x for key in shown for x in (key.replace("_", " ").capitalize(), _INTERVAL))]
    _write_latex(path.with_suffix(".tex"), heads, lines, [f"{x} {_FOOTNOTES[x]}" for x in _FOOTNOTES if x in remarks])


def _write_improvement(path: Path, groups: Sequence[Group]) -> None:
    """On each task, two settings are compared by the score that both have."""
    by_label: dict[str, dict[str, Group]] = defaultdict(dict)
    for group in groups:
        by_label[group.label][group.task] = group
    rows: list[list[Any]] = []
    for one, other in permutations(by_label, 2):
        pairs = [(group, by_label[other][task]) for task, group in by_label[one].items() if task in by_label[other]]
        shared = [(a.final(key), b.final(key)) for a, b in pairs if (key := shared_score(a.summaries, b.summaries))]
        if shared:
            rows.append([one, other, len(shared), *improvement(shared)])
    _write_csv(path.with_suffix(".csv"), ["setting", "over", "tasks", "probability", "low", "high"], rows)
    lines = [[_latex(one), _latex(other), str(tasks), *_latex_figure(chance)] for one, other, tasks, *chance in rows]
    _write_latex(path.with_suffix(".tex"), ["Setting", "Over", "Tasks", "Probability", _INTERVAL], lines)


def _latex(text: str) -> str:
    return text.translate(str.maketrans(_LATEX))


def _latex_figure(figure: Sequence[float] | None) -> list[str]:
    """Returns the cells of a mean and of its interval."""
    if not figure:
        return ["--", "--"]
    mean, low, high = ("$" + number(x).replace(",", "{,}") + "$" for x in figure)
    return [mean, f"{low} to {high}" if low != high else "--"]


def _write_latex(path: Path, heads: Sequence[str], rows: Sequence[Sequence[str]], notes: Sequence[str] = ()) -> None:
    """The first two columns are names, and the others numbers."""
    head, *body = (" & ".join(line) + r" \\" for line in [heads, *rows])
    below = [rf"\multicolumn{{{len(heads)}}}{{l}}{{{note}}} \\" for note in notes]
    opening = rf"\begin{{tabular}}{{ll{'r' * (len(heads) - 2)}}}"
    write_text(path, "\n".join([opening, r"\hline", head, r"\hline", *body, r"\hline", *below, r"\end{tabular}", ""]))


def _write_csv(path: Path, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with replacing(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(columns)
        table.writerows([_cell(x) if isinstance(x, str) else x for x in row] for row in rows)


def _cell(text: str) -> str:
    """Keeps a spreadsheet from reading a user's text as a formula."""
    return re.sub(r"^(?=\s*[=+@-]|[\t\r])", "'", text)
