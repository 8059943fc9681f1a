"""`prefrl report`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from prefrl.errors import UsageError
from prefrl.report.stored import read_runs


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("prefrl report", description="Writes curves and clips as one HTML file.")
    parser.add_argument("run_dirs", type=Path, nargs="+", metavar="RUN_DIR", help="a run, or a folder of runs")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="default: report.html, in RUN_DIR if just one"
    )
    parser.add_argument(
        "--figures", type=Path, metavar="DIR", help="also write SVG and PDF figures, and tables as CSV and LaTeX"
    )
    parser.add_argument("--clips", type=int, default=2, metavar="N", help="how many settings are shown at play")
    args = parser.parse_args(arguments)
    output = args.output or (Path() if args.run_dirs[1:] else args.run_dirs[0]) / "report.html"
    if args.clips < 0:
        raise UsageError(f"--clips must be at least 0; got {args.clips}.")
    if output.suffix not in (".html", ".htm"):
        raise UsageError(f"The report is an HTML file. Name it {output.stem}.html.")
    runs = read_runs(args.run_dirs)
    for folder in filter(None, (output.parent, args.figures)):
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot write to {folder} ({error.strerror}).") from None

    from prefrl.report.writing import write_report

    write_report(runs, output, args.figures, args.clips, print)
    print(f"Wrote {output}" + (f", and the figures and tables in {args.figures}" if args.figures else ""))
