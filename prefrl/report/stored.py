"""Finds the runs of a report, and reads them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from prefrl.config.keys import leaves, within
from prefrl.config.parts import TrueRewardSettings
from prefrl.config.secrets import without_secrets
from prefrl.config.sections import FitSettings, TrainSettings
from prefrl.errors import UsageError
from prefrl.feedback.archive import ARCHIVE_FILE, Archive
from prefrl.runs.directory import CONFIG_FILE, RUN_FORMAT, Origin, read_metrics, read_run, read_summary, task_name
from prefrl.runs.planning import INCIDENTAL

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

    @cached_property
    def settings(self) -> dict[str, Any]:
        """By dotted key, what makes this run another experiment."""
        return {k: v for k, v in leaves(without_secrets(self.config)).items() if not within(k, _NOT_OF_THE_SETTING)}

    @cached_property
    def archive(self) -> Archive | None:
        return Archive(self.path / ARCHIVE_FILE) if (self.path / ARCHIVE_FILE).exists() else None


def read_runs(paths: Sequence[Path]) -> list[StoredRun]:
    """Reads the runs, in one order however they are given. A folder that is no run stands for those below it."""
    found: dict[Path, Path] = {}
    for path in paths:
        below = [path] if (path / CONFIG_FILE).is_file() else [x.parent for x in path.rglob(CONFIG_FILE) if _is_ours(x)]
        if not below:
            raise UsageError(f"{path} is not a run directory, and holds none.")
        found |= {x.resolve(): x for x in below}
    return [_read(found[place]) for place in sorted(found)]


def _is_ours(config: Path) -> bool:
    """Weights & Biases and Hydra write files of the same name. One of ours that is damaged is still refused."""
    return bool(re.search(rf"(?m)^format: {RUN_FORMAT['format']}\b".encode(), config.read_bytes())) or (
        config.with_name("lock").exists()
    )


def _read(path: Path) -> StoredRun:
    settings, origin = read_run(path)
    return StoredRun(path, settings, origin, read_metrics(path), read_summary(path) or {})
