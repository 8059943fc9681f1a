"""Finds the runs of a report, and reads them."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from prefrl.config.keys import leaves, within
from prefrl.config.parts import TrueRewardSettings
from prefrl.config.secrets import without_secrets
from prefrl.config.sections import FitSettings, TrainSettings
from prefrl.feedback.archive import ARCHIVE_FILE, Archive
from prefrl.runs.directory import Origin, read_metrics, read_run, read_summary, task_name
from prefrl.runs.judging.stored import Judging, agent_id, read_judgings
from prefrl.runs.planning import INCIDENTAL
from prefrl.runs.scores import RATING, find_runs

_NOT_OF_THE_SETTING = (
    *INCIDENTAL,
    *("seed", "max_pending", "wandb", "rollouts.timeout", "env.instructions", "env.success", "env.names"),
    *("eval.every", "eval.episodes"),
)


@dataclass(frozen=True)
class StoredRun:
    path: Path
    typed: TrainSettings | FitSettings
    origin: Origin
    metrics: list[dict[str, Any]]
    summary: dict[str, Any]
    """The summary, which is empty until the run has finished."""

    @cached_property
    def config(self) -> dict[str, Any]:
        return self.typed.as_dict()

    @property
    def task(self) -> str:
        return task_name(self.config) if "agent" in self.config else f"fit to {Path(self.config['data']).name}"

    @property
    def is_baseline(self) -> bool:
        return isinstance(self.typed.reward, TrueRewardSettings)

    @property
    def latest(self) -> dict[str, Any]:
        """The summary or, until there is one, the same figures from the last round."""
        if self.summary or not self.metrics:
            return self.summary
        return {**self.metrics[-1], "peak_rss_bytes": max(x.get("rss_bytes") or 0 for x in self.metrics)}

    @property
    def was_stopped(self) -> bool:
        """Whether a callback ended it before its steps ran out."""
        return bool(self.summary.get("stopped_by_callback")) and self.summary["steps"] < self.config["steps"]

    @property
    def progress(self) -> tuple[bool, bool, int]:
        """A key that sorts unfinished runs first, then those that a callback stopped, and each kind by its steps."""
        return bool(self.summary), not self.was_stopped, self.latest.get("steps", 0)

    @cached_property
    def untrained_return(self) -> float | str:
        """The return of the policy before training, or else the reason that it is not known.

        Unless the summary has it, the untrained policy is played now.
        """
        for key in ("untrained_return", "starting_return"):
            if self.summary.get(key) is not None:
                return self.summary[key]
        from prefrl.envs.task import build_task
        from prefrl.runs.evaluation import untrained_return

        try:
            with closing(build_task(self.typed.env, run_dir=self.path)) as task:
                return untrained_return(task, self.path, cast(TrainSettings, self.typed))
        except Exception as error:  # The environment is the user's own code, which may not be at hand.
            return f"the untrained policy of {self.path} cannot be played here ({error})"

    @cached_property
    def settings(self) -> dict[str, Any]:
        """By dotted key, what makes this run another experiment."""
        return {k: v for k, v in leaves(without_secrets(self.config)).items() if not within(k, _NOT_OF_THE_SETTING)}

    @property
    def agent_id(self) -> str:
        """It is empty unless the run has a final agent."""
        return agent_id(self.origin, self.summary) if self.summary and "agent" in self.config else ""

    @cached_property
    def judgings(self) -> list[Judging]:
        """The finished judgings in which its final agent has taken part."""
        return [x for x in read_judgings(self.path) if x.result and self.agent_id in x.agents]

    @cached_property
    def verdict(self) -> dict[str, Any] | None:
        """The result of the latest judging of this run by itself."""
        alone = [judging for judging in self.judgings if not judging.agents[1:]]
        return max(alone, key=lambda judging: judging.finished_at or 0).result if alone else None

    @cached_property
    def archive(self) -> Archive | None:
        return Archive(self.path / ARCHIVE_FILE) if (self.path / ARCHIVE_FILE).exists() else None


def read_runs(paths: Sequence[Path]) -> list[StoredRun]:
    """Reads the runs, in one order however they are given. A folder that is no run stands for those below it."""
    runs = [read_stored(path) for path in sorted(find_runs(paths), key=Path.resolve)]
    for task in {run.task for run in runs}:
        _add_ratings([run for run in runs if run.task == task and run.agent_id])
    return runs


def _add_ratings(runs: Sequence[StoredRun]) -> None:
    """Adds to the summaries the ratings of one judging, since those of two share no scale.

    It is the one that has compared the most of these runs with each other, and of those the latest.
    """
    ids = {run.agent_id for run in runs}
    joint = [judging for run in runs for judging in run.judgings if len(ids & {*judging.agents}) > 1]
    if best := max(joint, key=lambda x: (len(ids & {*x.agents}), x.finished_at), default=None):
        rated = dict(zip(best.agents, cast(dict[str, Any], best.result)["ratings"], strict=True))
        for run in runs:
            if found := rated.get(run.agent_id):
                run.summary.update({RATING: found["rating"], "rating_low": found["low"], "rating_high": found["high"]})


def read_stored(path: Path) -> StoredRun:
    settings, origin = read_run(path)
    return StoredRun(path, settings, origin, read_metrics(path), read_summary(path) or {})
