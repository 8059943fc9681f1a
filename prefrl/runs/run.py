"""Drives the loop, and keeps what it produces."""

import errno
import logging
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch

from prefrl.config.sections import TrainSettings
from prefrl.core import Comparison, RewardModel
from prefrl.data.dataset import Dataset
from prefrl.errors import TrainingError
from prefrl.formats.state import capture, has_state, restore
from prefrl.loop import Budget, Progress, Round, fit_to_news
from prefrl.rewards.roles import Lagging
from prefrl.runs.callbacks import Callback, RunView, added_metrics
from prefrl.runs.checkpoints import Checkpoints
from prefrl.runs.closing import describe_evaluation, describe_teacher
from prefrl.runs.directory import write_summary
from prefrl.runs.display import Display
from prefrl.runs.logs import logs
from prefrl.runs.metrics import Meter
from prefrl.runs.provenance import commit, peak_rss, versions
from prefrl.runs.signals import Signals
from prefrl.targets import plain

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.05


class Alarm(Protocol):
    """Watches the rounds for a sign that the run is failing."""

    def check(self, latest: Round, metrics: Mapping[str, Any]) -> None: ...

    def summary(self) -> dict[str, Any]:
        """Returns the entries that it adds to the run's summary."""


class Outcome(Protocol):
    """The agent that a run trains, as far as the run needs to know it."""

    @property
    def model(self) -> Any: ...

    def save(self, directory: Path) -> None:
        """Writes the agent, unless its weights are NaN."""

    def evaluate(self) -> dict[str, Any]:
        """Returns entries for the summary, `true_returns` among them."""


@dataclass(frozen=True, kw_only=True)
class Learning:
    """The loop, and the parts that it changes."""

    rounds: Iterable[Round]
    exchange: Callable[[int], Sequence[Comparison]]
    """Takes the teacher's answers outside of a round. New queries are asked only while fewer than so many are open."""
    slow_teacher: bool
    dismiss: Callable[[], bool]
    """Lets the teacher go, unless somebody is looking at a pair. Returns whether the run may end."""
    budget: Budget
    progress: Progress
    dataset: Dataset
    reward: RewardModel
    save_reward: Callable[[Path], None]
    parts: Mapping[str, Any]
    """By name, the other parts that may have a state to checkpoint."""


@dataclass(frozen=True, kw_only=True)
class Observers:
    """Whatever looks at each round, in the order in which it does."""

    meter: Meter
    alarms: Mapping[str, Alarm]
    callbacks: Sequence[Callback]
    display: Display
    summaries: Sequence[Callable[[], Mapping[str, Any]]]
    """Each returns further entries for the summary."""


@dataclass(kw_only=True)
class Run:
    directory: Path
    settings: TrainSettings
    learning: Learning
    outcome: Outcome
    observers: Observers
    signals: Signals
    facts: Mapping[str, Any]
    """Further entries for the summary."""
    last: dict[str, Any] = field(default_factory=dict)
    """The metrics of the latest round."""

    def __post_init__(self) -> None:
        self.checkpoints = Checkpoints(self.directory, self.settings.checkpoint.keep, self.settings.checkpoint.seconds)
        learning, observers = self.learning, self.observers
        parts = {**learning.parts, "reward": learning.reward, "progress": learning.progress, "meter": observers.meter}
        parts |= observers.alarms
        parts |= {f"callback {place} {plain(own)}": own for place, own in enumerate(observers.callbacks)}
        self._stateful = {name: part for name, part in parts.items() if has_state(part)}

    def restore(self, checkpoint: Mapping[str, Any]) -> None:
        self.last = checkpoint["metrics"]
        for name in [name for name in self._stateful if name in checkpoint["parts"]]:
            restore(self._stateful[name], checkpoint["parts"][name])

    def execute(self, on_round: Callable[[dict[str, Any]], object] | None = None) -> dict[str, Any]:
        """Trains and evaluates the agent, and returns the summary."""
        origin = {"versions": versions(), "commit": commit()}
        progress, meter, display = self.learning.progress, self.observers.meter, self.observers.display
        verb = f"Resuming at step {progress.steps:,}" if progress.steps else "Training"
        display.say(f"{verb} on {self.facts['device']}, into {self.directory}")
        try:
            stopped_early = self._train(on_round)
            evaluation = self.outcome.evaluate()
            self._await_answers()
        except BaseException as error:
            display.say(f"Stopped. To resume, run the same command, or: prefrl resume {self.directory}")
            if isinstance(error, torch.cuda.OutOfMemoryError):
                raise TrainingError(
                    f"The GPU ran out of memory. Lower reward.micro_batch_steps or agent.batch_size. ({error})"
                ) from error
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise TrainingError(
                    f"The disk of {self.directory} is full. The last checkpoint and all labels are intact."
                ) from error
            raise
        budget = self.learning.budget
        if progress.labels < (wanted := budget.labels_due(budget.steps)) and not stopped_early:
            logger.warning("Only %d of %d labels were given before the steps ran out.", progress.labels, wanted)
        if progress.pending:
            logger.warning("%d queries were left open. A larger wait_seconds waits longer.", len(progress.pending))
        if not self.learning.reward.version:
            logger.warning("No comparison was answered other than by a skip, so the agent has not been trained.")
        elif not (self.last["reward_version"] or stopped_early):
            logger.warning(
                "The first labels came only in the last round, so the agent has not been trained. Raise steps, or "
                "lower warmup_steps."
            )
        summary = {
            "steps": progress.steps,
            "labels": progress.labels,
            "open_queries": len(progress.pending),
            "wall_s": time.monotonic() - meter.started,
            "true_return": _mean_return(evaluation),
            **evaluation,
            "reward_accuracy": self.last["reward_accuracy"],
            "teacher_error_estimate": self.last.get("teacher_error_estimate"),
            "reward_hacking_at": None,
            **{key: value for alarm in self.observers.alarms.values() for key, value in alarm.summary().items()},
            **{key: value for entries in self.observers.summaries for key, value in entries().items()},
            "stopped_by_callback": stopped_early,
            "peak_rss_bytes": max(meter.peak_rss, peak_rss()),
            **self.facts,
            **origin,
        }
        summary = write_summary(self.directory, summary)
        for line in [*describe_teacher(summary.get("teacher", {})), *describe_evaluation(evaluation)]:
            display.say(line)
        display.say(f"Done in {summary['wall_s']:.0f} s: {self.directory}")
        return summary

    def _train(self, on_round: Callable[[dict[str, Any]], object] | None) -> bool:
        """Returns whether a callback ended the run."""
        learning, display, stopping = self.learning, self.observers.display, False
        with closing(display), logs(self.directory, self.settings, learning.progress.steps) as log:
            if learning.slow_teacher and 0 < learning.progress.steps < learning.budget.steps:
                # A run that was stopped while it waited for answers goes back to waiting, and spends no steps.
                self.observers.meter.note(learning.exchange(learning.budget.max_pending))
                self._stop_if_signalled()
            for latest in learning.rounds:
                stopping = self._observe(latest)
                if isinstance(learning.reward, Lagging):
                    learning.reward.may_lag = not (stopping or learning.slow_teacher or self._has_all_labels())
                with self.signals.held():
                    log(self.last)
                    if saved := self.checkpoints.due() or self.signals.wants_checkpoint or bool(self.signals):
                        self._checkpoint()
                    display.show(self.last)  # After the checkpoint, since it fails once the terminal has hung up.
                if on_round:
                    on_round(dict(self.last))
                if stopping:
                    fit_to_news(learning.reward, learning.dataset, learning.progress)
                    break
                self._stop_if_signalled(saved)
        self._checkpoint()
        return stopping

    def _has_all_labels(self) -> bool:
        budget, progress = self.learning.budget, self.learning.progress
        return progress.steps >= budget.steps or progress.labels >= budget.labels_due(budget.steps)

    def _stop_if_signalled(self, saved: bool = False) -> None:
        if self.signals:
            if not saved:
                self._checkpoint()
            self.signals.stop()

    def _await_answers(self) -> None:
        """Waits while answers keep coming or a pair is on a screen, and fits the reward to all that are stored."""
        learning, progress, patience = self.learning, self.learning.progress, self.settings.wait_seconds
        before, deadline = (progress.labels, learning.dataset.added), time.monotonic() + patience
        if progress.pending and patience:
            self.observers.display.say(f"Waiting for the answers to {len(progress.pending)} open queries.")
        said = False
        while progress.pending or learning.slow_teacher:
            if learning.exchange(0):
                deadline = time.monotonic() + patience
            if not progress.pending or time.monotonic() >= deadline:
                if not patience or learning.dismiss():
                    learning.exchange(0)
                    break
                if not said:
                    self.observers.display.say("Waiting for the answer to a pair that is on somebody's screen.")
                said = True
            self._stop_if_signalled()
            time.sleep(_POLL_SECONDS)
        if (progress.labels, learning.dataset.added) != before:
            fit_to_news(learning.reward, learning.dataset, progress)
            self._checkpoint()

    def _observe(self, latest: Round) -> bool:
        """Measures the round into `last`, and returns whether a callback has asked to stop."""
        learning, observers = self.learning, self.observers
        self.last = observers.meter.measure(latest)
        if every := self.settings.eval.every:
            due = latest.steps // every > (latest.steps - sum(map(len, latest.played))) // every
            evaluation = self.outcome.evaluate() if due else {}
            self.last["eval_return"] = _mean_return(evaluation)
            if "success_rate" in self.last:
                self.last["eval_success_rate"] = evaluation.get("success_rate")
        for alarm in observers.alarms.values():
            alarm.check(latest, self.last)
        view = RunView(
            metrics={},
            played=latest.played,
            answers=latest.answers,
            agent=self.outcome.model,
            reward=learning.reward,
            dataset=learning.dataset,
            run_dir=self.directory,
        )
        for callback in observers.callbacks:
            view.metrics = dict(self.last)
            self.last |= added_metrics(callback, view)
        return view.stopping

    def _checkpoint(self) -> None:
        with self.signals.held():
            self.signals.wants_checkpoint = False
            # The models come first, as saving them refuses weights that are NaN.
            self.learning.save_reward(self.directory)
            self.outcome.save(self.directory)
            parts = {name: capture(part) for name, part in self._stateful.items()}
            self.checkpoints.save(self.learning.progress.steps, {"parts": parts, "metrics": self.last})


def _mean_return(evaluation: Mapping[str, Any]) -> float | None:
    return float(np.mean(evaluation["true_returns"])) if evaluation.get("true_returns") else None
