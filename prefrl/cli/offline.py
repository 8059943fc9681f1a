"""`prefrl offline`."""

from collections.abc import Sequence

from prefrl.cli.hydra_app import launch
from prefrl.cli.train import job


def main(arguments: Sequence[str]) -> None:
    given = dict(argument.lstrip("+").partition("=")[::2] for argument in arguments)
    implied = {"labels": "0"} if given.get("data", "null") != "null" else {}
    implied |= {"reward": "constant"} if given.get("agent") == "bc" else {}
    launch(job, "offline", arguments, [f"{key}={value}" for key, value in implied.items() if key not in given])
