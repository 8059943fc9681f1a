"""`prefrl train`."""

from collections.abc import Sequence

from prefrl.cli.hydra_app import launch
from prefrl.config.compose import Request
from prefrl.runs.planning import plan
from prefrl.runs.scores import sweeper_value


def main(arguments: Sequence[str]) -> None:
    launch(job, "train", arguments)


def job(request: Request, cpus: int | None) -> float:
    """Carries out the request, and returns what a sweeper should maximise."""
    planned = plan(request)
    if not (summary := planned.summary):
        from prefrl.recipes.launch import train

        summary, _ = train(planned, cpus)
    elif planned.settings.progress:
        print(f"Already finished: {planned.directory}")
    return sweeper_value(summary)
