"""`prefrl train`, `prefrl offline`, `prefrl resume` and `prefrl teach`."""

import argparse
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from prefrl.cli import fit
from prefrl.cli.hydra_app import carry_out, launch
from prefrl.config.compose import Composed, Request, escaped, request_over
from prefrl.config.keys import GROUPS
from prefrl.config.overrides import for_hydra, key_of, parsed
from prefrl.config.sections import command_of
from prefrl.errors import UsageError
from prefrl.feedback.sources import is_table
from prefrl.runs.directory import Origin, read_run
from prefrl.runs.planning import plan
from prefrl.runs.scores import sweeper_value
from prefrl.runs.stages import plan_stage


def train(arguments: Sequence[str]) -> None:
    launch(job, "train", arguments)


def job(request: Request, cpus: int | None) -> float:
    """Carries out the request, and returns what a sweeper should maximise."""
    planned = plan(request)
    if not (summary := planned.summary):
        from prefrl.recipes.launch import train as run_plan

        summary, _ = run_plan(planned, cpus)
    elif planned.settings.progress:
        print(f"Already finished: {planned.directory}")
    return sweeper_value(summary)


def offline(arguments: Sequence[str]) -> None:
    given = dict(argument.lstrip("+").partition("=")[::2] for argument in arguments)
    implied = {"labels": "0"} if given.get("data", "null") != "null" else {}
    implied |= {"reward": "constant"} if given.get("agent") == "bc" else {}
    # A preset's length is that of the fragments which it cuts itself, and says nothing of a table's.
    tables = [given.get(key, "").strip("'\"") for key in ("data", "labels_from")]
    implied |= {"fragment_length": "null"} if any(x and is_table(Path(x).expanduser()) for x in tables) else {}
    launch(job, "offline", arguments, [f"{key}={value}" for key, value in implied.items() if key not in given])


def resume(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("prefrl resume", description="Goes on with a run, under its own settings.")
    parser.add_argument("run_dir", type=lambda text: Path(text).expanduser())
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="key=value",
        help="another steps or labels, or what does not touch learning: eval.*, wandb.*, progress, device, threads",
    )
    args = parser.parse_args(arguments)
    settings, origin = read_run(args.run_dir)
    overrides = given_by(args.overrides)
    for key, value in overrides.items():
        if key == "run_dir" or (key in GROUPS and not isinstance(value, dict)):
            raise UsageError(f"A resumed run keeps its directory and its parts, so it cannot take {key}={value}.")
    command = command_of(settings)
    with at_home(args.run_dir, origin) as run_dir:
        request = request_over(Composed(escaped(settings.as_dict())), command, {**overrides, "run_dir": run_dir})
        carry_out(fit.job if command == "fit" else job, request, None)


def teach(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        "prefrl teach",
        description="Adds a stage to a finished run: it asks about the present agent, and trains that on. Where the "
        "new answers contradict the earlier ones, the new win. The same command resumes a stage that was stopped.",
    )
    parser.add_argument(
        "run_dir", type=lambda text: Path(text).expanduser(), help="or RUN_DIR/stages/N, to go on from an earlier stage"
    )
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="key=value",
        help="the stage's own labels and steps, by default as many as the last one had; another teacher, "
        "teacher.instructions, feedback, queries, schedule or reward.features; dry_run=true",
    )
    args = parser.parse_args(arguments)
    given = given_by(args.overrides)
    if isinstance(labels_from := given.get("labels_from"), str) and Path(labels_from).exists():
        given["labels_from"] = Path(labels_from).absolute()
    with at_home(args.run_dir, read_run(args.run_dir)[1]) as run_dir:
        planned = plan_stage(run_dir, given)
        from prefrl.recipes import launch as recipes

        if planned.request.dry_run:
            print(recipes.dry_run(planned), end="")
        else:
            recipes.train(planned)


def given_by(words: Sequence[str]) -> dict[str, Any]:
    """Returns the values of a command line's overrides by key. A group has the name of its option."""
    given = {}
    for word in words:
        if "=" not in word or word.startswith("~"):
            raise UsageError(f"Cannot read '{word}'. Write key=value, as in labels=50.")
        if (read := parsed(for_hydra(word, sweep=False))).is_sweep_override():
            raise UsageError(f"This command takes one value for each key, and cannot sweep over {word}.")
        given[key_of(word)] = read.value()
    return given


@contextmanager
def at_home(run_dir: Path, origin: Origin) -> Iterator[Path]:
    """Works in the folder where a run was started, if it still exists, and yields the run's path from there.

    The run's relative paths and the user's modules are found from that folder.
    """
    here = Path.cwd()
    home = (run_dir.resolve() / origin.working_dir).resolve() if origin.working_dir else here
    home = home if home.is_dir() else here
    path = run_dir if home == here else run_dir.resolve()
    os.chdir(home)
    sys.path.append(str(home))
    try:
        yield path
    finally:
        sys.path.remove(str(home))
        os.chdir(here)
