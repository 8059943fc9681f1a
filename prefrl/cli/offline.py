"""`prefrl offline`."""

from collections.abc import Sequence
from pathlib import Path

from prefrl.cli.hydra_app import launch
from prefrl.cli.train import job
from prefrl.feedback.sources import is_table


def main(arguments: Sequence[str]) -> None:
    given = dict(argument.lstrip("+").partition("=")[::2] for argument in arguments)
    implied = {"labels": "0"} if given.get("data", "null") != "null" else {}
    implied |= {"reward": "constant"} if given.get("agent") == "bc" else {}
    # A preset's length is that of the fragments which it cuts itself, and says nothing of a table's.
    tables = [given.get(key, "").strip("'\"") for key in ("data", "labels_from")]
    implied |= {"fragment_length": "null"} if any(x and is_table(Path(x).expanduser()) for x in tables) else {}
    launch(job, "offline", arguments, [f"{key}={value}" for key, value in implied.items() if key not in given])
