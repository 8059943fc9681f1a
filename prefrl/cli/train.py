"""`prefrl train`."""

from collections.abc import Sequence

from prefrl.cli.hydra_app import launch
from prefrl.config.request import Request
from prefrl.runs.planning import plan


def main(arguments: Sequence[str]) -> None:
    launch(job, "train", arguments)


def job(request: Request, cpus: int | None) -> float:
    """Returns what a sweeper should maximise: the true return or, failing that, the accuracy."""
    planned = plan(request)
    if not (summary := planned.summary):
        from prefrl.recipes.launch import train

        summary, _ = train(planned, cpus)
    elif planned.settings.progress:
        print(f"Already finished: {planned.directory}")
    return next(x for x in (summary["true_return"], summary["reward_accuracy"], 0.0) if x is not None)
