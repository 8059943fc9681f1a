"""Drives the loop, and keeps what it produces."""

import errno
import logging
import time
from collections.abc import Callable, Iterable, Mapping, Set
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from prefrl.errors import TrainingError
from prefrl.loop import Progress, Round
from prefrl.runs.checkpoints import Checkpoints
from prefrl.runs.directory import read_summary, write_summary
from prefrl.runs.display import Display, brief
from prefrl.runs.hacking import HackingAlarm
from prefrl.runs.logs import logs
from prefrl.runs.metrics import Meter
from prefrl.runs.provenance import commit, peak_rss, versions
from prefrl.runs.signals import Stopped
from prefrl.state import capture, restore
from prefrl.targets import Config
from prefrl.text.evaluation import describe

logger = logging.getLogger(__name__)


@dataclass
class Run:
    directory: Path
    config: Config
    rounds: Iterable[Round]
    progress: Progress
    parts: Mapping[str, Any]
    """By name, whatever may have a state to checkpoint."""
    meter: Meter
    alarm: HackingAlarm | None
    display: Display
    save_models: Callable[[], None]
    """Writes the agent and the reward model, unless their weights are NaN."""
    evaluate: Callable[[], dict[str, Any]]
    """Entries for the summary, `true_returns` among them."""
    facts: Mapping[str, Any]
    """Further entries for the summary."""
    labels: int
    signals: Set[int]
    last: dict[str, Any] = field(default_factory=dict)
    """The latest round's metrics."""

    def __post_init__(self) -> None:
        self._checkpoints = Checkpoints(self.directory, **self.config["checkpoint"])
        parts = {**self.parts, "progress": self.progress, "meter": self.meter, "alarm": self.alarm}
        self._stateful = {k: x for k, x in parts.items() if hasattr(x, "state_dict") or hasattr(x, "bit_generator")}

    def resume(self) -> None:
        """Loads the newest checkpoint, if there is one."""
        if state := self._checkpoints.load():
            self.last = state["metrics"]
            for name in [name for name in self._stateful if name in state["parts"]]:
                restore(self._stateful[name], state["parts"][name])

    def execute(self, on_round: Callable[[dict[str, Any]], object] | None = None) -> dict[str, Any]:
        """Trains, evaluates, and returns the summary."""
        if summary := read_summary(self.directory):
            self.display.say(f"Already finished: {self.directory}")
            return summary
        origin = {"versions": versions(), "commit": commit()}
        verb = f"Resuming at step {self.progress.steps:,}" if self.progress.steps else "Training"
        self.display.say(f"{verb} on {self.facts['device']}, into {self.directory}")
        try:
            self._train(on_round)
        except BaseException as error:
            self.display.say(f"Stopped. To resume, run the same command with run_dir={self.directory}")
            if isinstance(error, torch.cuda.OutOfMemoryError):
                raise TrainingError(
                    f"The GPU ran out of memory. Lower reward.micro_batch_steps or agent.batch_size. ({error})"
                ) from error
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise TrainingError(
                    f"The disk of {self.directory} is full. The last checkpoint and all labels are intact."
                ) from error
            raise
        if self.progress.labels < self.labels:
            logger.warning(
                "Only %d of %d labels were given before the steps ran out.", self.progress.labels, self.labels
            )
        if not self.parts["reward"].version:
            logger.warning("No comparison was answered other than by a skip, so the agent has not been trained.")
        evaluation = self.evaluate()
        returns = evaluation["true_returns"]
        summary = {
            "steps": self.progress.steps,
            "labels": self.progress.labels,
            "wall_s": time.monotonic() - self.meter.started,
            "true_return": float(np.mean(returns)) if returns else None,
            **evaluation,
            "reward_accuracy": self.last["reward_accuracy"],
            "reward_hacking_at": self.alarm and self.alarm.raised_at,
            "peak_rss_bytes": max(self.meter.peak_rss, peak_rss()),
            **self.facts,
            **origin,
        }
        summary = write_summary(self.directory, summary)
        for line in describe_evaluation(evaluation):
            self.display.say(line)
        self.display.say(f"Done in {summary['wall_s']:.0f} s: {self.directory}")
        return summary

    def _train(self, on_round: Callable[[dict[str, Any]], object] | None) -> None:
        with closing(self.display), logs(self.directory, self.config, self.progress.steps) as log:
            for latest in self.rounds:
                self.last = self.meter.measure(latest)
                if self.alarm:
                    self.alarm.check(latest, self.last)
                log(self.last)
                self.display.show(self.last)
                if saved := self._checkpoints.due():
                    self._checkpoint()
                if on_round:
                    on_round(dict(self.last))
                if self.signals:
                    if not saved:
                        self._checkpoint()
                    raise Stopped
        self._checkpoint()

    def _checkpoint(self) -> None:
        self.save_models()  # First, as it refuses weights that are NaN.
        parts = {name: capture(part) for name, part in self._stateful.items()}
        self._checkpoints.save(self.progress.steps, {"parts": parts, "metrics": self.last})


def describe_evaluation(result: Mapping[str, Any]) -> list[str]:
    lines = [describe(result)] if "samples" in result else []
    if returns := result["true_returns"]:
        spread = f"deviation {brief(np.std(returns))} over {len(returns)} episodes" if returns[1:] else "one episode"
        lines.append(f"Evaluation: true return {brief(np.mean(returns))} ({spread})")
    return lines
