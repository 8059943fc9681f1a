"""Drives the loop, and keeps what it produces."""

import json
import logging
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.tensorboard import SummaryWriter

from prefrl.errors import TrainingError
from prefrl.loop import Round
from prefrl.runs.directory import METRICS_FILE, write_summary
from prefrl.runs.display import Display
from prefrl.runs.hacking import HackingAlarm
from prefrl.runs.metrics import Meter
from prefrl.runs.provenance import commit, peak_rss, versions

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_SAVES = 30


@dataclass
class Run:
    directory: Path
    rounds: Iterable[Round]
    meter: Meter
    alarm: HackingAlarm | None
    display: Display
    save: Callable[[], None]
    """Writes the agent and the reward model, unless their weights are NaN."""
    evaluate: Callable[[], list[float]]
    facts: Mapping[str, Any]
    """Further entries for the summary."""
    labels: int
    started: float

    def execute(self, on_round: Callable[[dict[str, Any]], object] | None = None) -> dict[str, Any]:
        """Trains, evaluates, and returns the summary."""
        origin = {"versions": versions(), "commit": commit()}
        self.display.say(f"Training on {self.facts['device']}, into {self.directory}")
        try:
            last, peak = self._train(on_round)
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt):
                self.save()
            self.display.say(f"Stopped. The labels and the last good models are in {self.directory}")
            if isinstance(error, torch.cuda.OutOfMemoryError):
                raise TrainingError(
                    f"The GPU ran out of memory. Lower reward.micro_batch_steps or agent.batch_size. ({error})"
                ) from error
            raise
        self.save()
        if last["labels"] < self.labels:
            logger.warning("Only %d of %d labels were given before the steps ran out.", last["labels"], self.labels)
        returns = self.evaluate()
        summary = {
            "steps": last["steps"],
            "labels": last["labels"],
            "wall_s": time.monotonic() - self.started,
            "true_return": float(np.mean(returns)) if returns else None,
            "true_returns": returns,
            "reward_accuracy": last["reward_accuracy"],
            "reward_hacking_at": self.alarm and self.alarm.raised_at,
            "peak_rss_bytes": max(peak, peak_rss()),
            **self.facts,
            **origin,
        }
        summary = write_summary(self.directory, summary)
        if returns:
            self.display.say(describe_returns(returns))
        self.display.say(f"Done in {summary['wall_s']:.0f} s: {self.directory}")
        return summary

    def _train(self, on_round: Callable[[dict[str, Any]], object] | None) -> tuple[dict[str, Any], int]:
        """The last round's metrics, and the most memory that any round used."""
        saved, peak = -float("inf"), 0
        with (
            closing(self.display),
            SummaryWriter(str(self.directory / "tensorboard")) as board,
            (self.directory / METRICS_FILE).open("w", buffering=1) as log,
        ):
            for latest in self.rounds:
                metrics = self.meter.measure(latest)
                if self.alarm:
                    self.alarm.check(latest, metrics)
                peak = max(peak, metrics["rss_bytes"])
                log.write(json.dumps(metrics, allow_nan=False) + "\n")
                for name, value in metrics.items():
                    if value is not None and name != "steps":
                        board.add_scalar(name, value, latest.steps)
                self.display.show(metrics)
                if metrics["reward_version"] and time.monotonic() - saved >= _SECONDS_BETWEEN_SAVES:
                    self.save()
                    saved = time.monotonic()
                if on_round:
                    on_round(dict(metrics))
        return metrics, peak


def describe_returns(returns: list[float]) -> str:
    return f"True return {np.mean(returns):.1f} (deviation {np.std(returns):.1f} over {len(returns)} episodes)"
