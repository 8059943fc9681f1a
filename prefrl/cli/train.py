"""`prefrl train`, `prefrl offline` and `prefrl resume`."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from prefrl.cli import fit
from prefrl.cli.hydra_app import carry_out, launch
from prefrl.config.compose import Composed, Request, escaped, request_over
from prefrl.config.keys import GROUPS
from prefrl.config.overrides import for_hydra, key_of, parsed
from prefrl.config.sections import command_of
from prefrl.errors import UsageError
from prefrl.feedback.sources import is_table
from prefrl.runs.directory import read_run
from prefrl.runs.planning import plan
from prefrl.runs.scores import sweeper_value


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
    overrides = {key_of(x): _value(for_hydra(x, sweep=False)) for x in args.overrides}

    # Relative paths and the user's modules are found from where the run was started, if that folder still exists.
    here, run_dir = Path.cwd(), args.run_dir.resolve()
    home = (run_dir / origin.working_dir).resolve() if origin.working_dir else here
    home = home if home.is_dir() else here
    overrides["run_dir"] = args.run_dir if home == here else run_dir
    command = command_of(settings)
    request = request_over(Composed(escaped(settings.as_dict())), command, overrides)
    os.chdir(home)
    sys.path.append(str(home))
    try:
        carry_out(fit.job if command == "fit" else job, request, None)
    finally:
        sys.path.remove(str(home))
        os.chdir(here)


def _value(override: str) -> object:
    key, read = key_of(override), parsed(override)
    if key == "run_dir" or read.is_sweep_override() or (key in GROUPS and not isinstance(read.value(), dict)):
        raise UsageError(f"A resumed run keeps its directory and its parts, so it cannot take {override}.")
    return read.value()
