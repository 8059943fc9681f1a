"""`prefrl fit`."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from prefrl.cli.hydra_app import launch
from prefrl.config.compose import Request
from prefrl.errors import UsageError
from prefrl.feedback.sources import is_table, open_comparisons
from prefrl.formats.shards import is_hub_name
from prefrl.formats.signature import is_text
from prefrl.runs.planning import plan

_FATES = {
    "bad_rows": "rows could not be read, and were left out",
    "long_rows_skipped": "rows were too long, and were left out",
    "identical_rows": "rows had two sides that the model reads alike, and were left out",
    "long_rows_cut": "rows were too long, and were cut",
}


def main(arguments: Sequence[str]) -> None:
    given = dict(argument.lstrip("+").partition("=")[::2] for argument in arguments)
    data = given.get("data", "").strip("'\"")
    text = not given.keys() & {"reward", "episodes"} and data and any(map(_holds_text, (data, data.split(",")[0])))
    implied = {"reward": "tokens", "learner": "classic"} if text else {}
    implied |= {"fragment_length": "null"}  # A preset's says nothing of the fragments of a table.
    launch(job, "fit", arguments, [f"{key}={value}" for key, value in implied.items() if key not in given])


def _holds_text(location: str) -> bool:
    with suppress(UsageError):  # The job will say what is wrong.
        is_file = is_hub_name(location) or is_table(Path(location).expanduser())
        return is_file or is_text(open_comparisons(location).signature)
    return False


def job(request: Request, cpus: int | None) -> float:
    """Returns the held-out accuracy, for a sweeper to maximise."""
    planned = plan(request)
    if summary := planned.summary:
        print(f"Already finished: {planned.directory}")
    else:
        from prefrl.recipes.fit import fit

        summary = fit(planned, cpus)
    print(f"Fitted {summary['labels']:,} comparisons ({summary['skipped']:,} were skips), into {planned.directory}")
    for key, fate in _FATES.items():
        if summary.get(key):
            print(f"{summary[key]:,} {fate}")
    if summary["reward_accuracy"] is not None:
        which = f"the {summary['held_out']:,} held out"
        if episodes := summary.get("held_out_episodes"):
            which = f"{summary['held_out']:,} pairs from {episodes:,} held-out episodes, by a model fitted without them"
        print(f"Accuracy {summary['reward_accuracy']:.0%} on {which}, ties aside")
    return summary["reward_accuracy"] or 0.0
