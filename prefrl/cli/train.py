"""`prefrl train`."""

from collections.abc import Sequence

from omegaconf import DictConfig

from prefrl.cli.hydra_app import job_config, job_cpus, launch, reporting_failure
from prefrl.settings.checks import check


def main(arguments: Sequence[str]) -> None:
    launch(job, "train", arguments)


def job(hydra_config: DictConfig) -> float:
    """Returns what a sweeper should maximise: the true return or, failing that, the accuracy."""
    with reporting_failure():
        config = job_config(hydra_config)
        check(config)
        from prefrl.build import Given, build

        with build(config, Given(cpus=job_cpus())) as built:
            summary = built.run.execute()
    return next(x for x in (summary["true_return"], summary["reward_accuracy"], 0.0) if x is not None)
