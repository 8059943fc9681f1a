"""`prefrl fit`."""

from collections.abc import Sequence

from omegaconf import DictConfig

from prefrl.cli.hydra_app import job_config, job_cpus, launch, reporting_failure
from prefrl.settings.checks import check


def main(arguments: Sequence[str]) -> None:
    launch(job, "fit", arguments)


def job(hydra_config: DictConfig) -> float:
    """Returns the held-out accuracy, for a sweeper to maximise."""
    with reporting_failure():
        config = job_config(hydra_config)
        check(config, "fit")
        from prefrl.build.fitting import fit

        summary = fit(config, job_cpus())
    print(f"Fitted {summary['labels']:,} comparisons ({summary['skipped']:,} were skips), into {summary['run_dir']}")
    if summary["reward_accuracy"] is not None:
        print(f"Accuracy {summary['reward_accuracy']:.0%} on the {summary['held_out']:,} held out, ties aside")
    return summary["reward_accuracy"] or 0.0
