"""`prefrl fit`."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from omegaconf import DictConfig

from prefrl.cli.hydra_app import job_config, job_cpus, launch, reporting_failure
from prefrl.data.sources import is_table, open_comparisons
from prefrl.errors import UsageError
from prefrl.settings.checks import check
from prefrl.signature import is_text

_FATES = {
    "bad_rows": "rows could not be read, and were left out",
    "long_rows_skipped": "rows were too long, and were left out",
    "long_rows_cut": "rows were too long, and were cut",
}


def main(arguments: Sequence[str]) -> None:
    given = dict(argument.partition("=")[::2] for argument in arguments)
    text = "reward" not in given and "data" in given and _holds_text(given["data"].strip("'\"").split(",")[0])
    launch(job, "fit", ["reward=tokens", *arguments] if text else arguments)


def _holds_text(location: str) -> bool:
    with suppress(UsageError):  # The job will say what is wrong.
        return is_table(Path(location).expanduser()) or is_text(open_comparisons(location).signature)
    return False


def job(hydra_config: DictConfig) -> float:
    """Returns the held-out accuracy, for a sweeper to maximise."""
    with reporting_failure():
        config = job_config(hydra_config)
        check(config, "fit")
        from prefrl.build.fitting import fit

        summary = fit(config, job_cpus())
    print(f"Fitted {summary['labels']:,} comparisons ({summary['skipped']:,} were skips), into {summary['run_dir']}")
    for key, fate in _FATES.items():
        if summary.get(key):
            print(f"{summary[key]:,} {fate}")
    if summary["reward_accuracy"] is not None:
        print(f"Accuracy {summary['reward_accuracy']:.0%} on the {summary['held_out']:,} held out, ties aside")
    return summary["reward_accuracy"] or 0.0
