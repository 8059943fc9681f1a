"""The figures and tables that `--figures` writes for a paper."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import permutations
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from prefrl.formats.storage import replacing, write_text
from prefrl.report.figures import encoded
from prefrl.report.groups import Group
from prefrl.report.statistics import improvement, mean_with_interval

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "…": r"\ldots{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX |= {sign: "\\" + sign for sign in "&%$#_{}"} | {"\n": " ", "\r": " "}


def write_for_papers(folder: Path, figures: Mapping[str, Figure], groups: Sequence[Group]) -> None:
    for name, figure in figures.items():
        for kind in ("svg", "pdf"):
            (folder / f"{name}.{kind}").write_bytes(encoded(figure, kind, legend=True))
    columns = ["task", "setting", "seed", "run", "steps", "labels", "metric", "value"]
    _write_csv(folder / "metrics.csv", columns, _metrics(groups))

    finished = [(own, values) for own in groups if (values := own.final("true_return"))]
    results = [[x.task, x.label, len(values), *map(float, mean_with_interval(values))] for x, values in finished]
    _write_table(folder / "results", ["task", "setting", "seeds", "true_return"], results)

    returns: dict[str, dict[str, list[float]]] = {}
    for own, values in finished:
        returns.setdefault(own.label, {})[own.task] = values
    rows = []
    for one, other in permutations(returns, 2):
        if shared := [
            (values, returns[other][task]) for task, values in returns[one].items() if task in returns[other]
        ]:
            rows.append([one, other, len(shared), *improvement(shared)])
    _write_table(folder / "improvement", ["setting", "over", "tasks", "probability"], rows)


def number(value: Any) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _metrics(groups: Sequence[Group]) -> Iterator[list[Any]]:
    for own, run in ((x, y) for x in groups for y in x.runs):
        final = {key: run.summary.get(key) for key in ("steps", "labels")}
        for line in [*run.metrics, {**final, "final_true_return": run.summary.get("true_return")}]:
            where = [own.task, own.label, run.config["seed"], str(run.path), line["steps"], line["labels"]]
            yield from ([*where, key, value] for key, value in line.items() if value is not None and key not in final)


def _write_table(path: Path, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Each row has two names, a count, and a figure with the ends of its interval."""
    _write_csv(path.with_suffix(".csv"), [*columns, "low", "high"], rows)
    lines = [[*(name.replace("_", " ").capitalize() for name in columns), r"95\% interval"]]
    for *names, count, mean, low, high in rows:
        figures = ["$" + number(x).replace(",", "{,}") + "$" for x in (mean, low, high)]
        interval = " to ".join(figures[1:]) if low < high else "--"
        lines.append([*(name.translate(str.maketrans(_LATEX)) for name in names), str(count), figures[0], interval])
    head, *body = (" & ".join(line) + r" \\" for line in lines)
    text = [r"\begin{tabular}{llrrr}", r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}", ""]
    write_text(path.with_suffix(".tex"), "\n".join(text))


def _write_csv(path: Path, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with replacing(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(columns)
        table.writerows([_cell(x) if isinstance(x, str) else x for x in row] for row in rows)


def _cell(text: str) -> str:
    """Keeps a spreadsheet from reading a user's text as a formula."""
    return re.sub(r"^(?=\s*[=+@-]|[\t\r])", "'", text)
