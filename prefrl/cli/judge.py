"""`prefrl judge`."""

import argparse
import json
import sys
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout
from pathlib import Path

from prefrl.cli.train import at_home, given_by
from prefrl.runs.directory import read_run
from prefrl.runs.scores import find_runs


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        "prefrl judge",
        usage="prefrl judge RUN_DIR [RUN_DIR ...] [labels=N] [teacher=OPTION] [teacher.KEY=VALUE ...] [--json]",
        description="Asks a teacher blind about a run's final agent, its untrained self and policies from along the "
        "way, rates them, and says what to do next. Of several runs, or a folder of runs, it rates the final agents. "
        "The same command resumes a judging that was stopped.",
    )
    parser.add_argument(
        "words",
        nargs="+",
        metavar="RUN_DIR, key=value",
        help="labels is the number of answers (40); the teacher is the run's own; fragment_length is a clip's steps",
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    args = parser.parse_intermixed_args(arguments)
    # The folders of a sweep have names such as seed=1.
    folders = [x for x in args.words if "=" not in x or "/" in x.partition("=")[0] or Path(x).is_dir()]
    if not folders:
        parser.error("name a RUN_DIR")
    given = {"progress": True, **given_by([word for word in args.words if word not in folders])}
    first, *others = find_runs([Path(x).expanduser() for x in folders])
    whole = [path.absolute() for path in others]

    from prefrl.recipes.judge import judge

    with at_home(first, read_run(first)[1]) as path, redirect_stdout(sys.stderr) if args.json else nullcontext():
        result = judge([path, *(others if path == first else whole)], given)
    if args.json:
        print(json.dumps(result))
