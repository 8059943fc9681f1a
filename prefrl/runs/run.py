"""Drives the loop, and keeps what it produces."""

import errno
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from prefrl.config.sections import TrainSettings
from prefrl.core import Candidates, Comparison
from prefrl.errors import TrainingError, UsageError
from prefrl.feedback.answers import clips_shown
from prefrl.feedback.archive import Archive
from prefrl.feedback.contradiction import Corrected
from prefrl.formats.signature import is_text
from prefrl.formats.state import capture
from prefrl.loop import Progress, Round, exchange, fit_to_news, rounds
from prefrl.rewards.building import warn_if_blind_to_endings
from prefrl.rewards.roles import Lagging, Saveable
from prefrl.runs.alarms import Alarm
from prefrl.runs.alarms.stalling import follows_true_reward, improvement, warn_if_stalled
from prefrl.runs.callbacks import Callback, RunView, added_metrics
from prefrl.runs.checkpoints import Checkpoints
from prefrl.runs.directory import read_metrics, read_settings, write_summary
from prefrl.runs.display import Display, describe_evaluation, describe_knowledge, describe_teacher
from prefrl.runs.judging.stored import KEPT_AT, keep_policy
from prefrl.runs.logs import logs
from prefrl.runs.metrics import Meter
from prefrl.runs.parts import Parts
from prefrl.runs.provenance import commit, peak_rss, versions
from prefrl.runs.scores import shared_score
from prefrl.runs.signals import Signals
from prefrl.runs.teaching import QuickTeaching, SlowTeaching

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.05


@dataclass(frozen=True, kw_only=True)
class Surroundings:
    """Whoever watches a run, or may stop it."""

    display: Display
    signals: Signals
    callbacks: Sequence[Callback]
    wandb: Mapping[str, Any] | None
    started: float
    facts: Mapping[str, Any]
    """Further entries for the summary."""


@dataclass(kw_only=True)
class Run:
    directory: Path
    parts: Parts
    around: Surroundings
    teaching: QuickTeaching | SlowTeaching
    archive: Archive
    candidates: Candidates
    progress: Progress
    rng: np.random.Generator
    meter: Meter
    alarms: Mapping[str, Alarm]
    checkpoints: Checkpoints
    stateful: Mapping[str, Any]
    """By name, the parts that a checkpoint holds."""
    last: dict[str, Any]
    """The metrics of the latest round."""

    def __post_init__(self) -> None:
        teaching, self._dataset = self.teaching, self.parts.labelling.dataset
        self._asking = teaching, self.parts.reward, teaching.selector, self.candidates, self._dataset, teaching.record
        self._slow = isinstance(teaching, SlowTeaching)

    def execute(self, on_round: Callable[[dict[str, Any]], object] | None = None) -> dict[str, Any]:
        """Trains and evaluates the agent, and returns the summary."""
        origin = {"versions": versions(), "commit": commit()}
        progress, budget, display = self.progress, self.parts.budget, self.around.display
        if progress.steps > budget.steps + budget.round_steps:
            logger.warning(
                "The run has played %d steps, more than steps=%d. It ends there.", progress.steps, budget.steps
            )
        verb = f"Resuming at step {progress.steps:,}" if progress.steps else "Training"
        verb += f" stage {stage}" if (stage := self.around.facts["stage"]) > 1 and not progress.steps else ""
        display.say(f"{verb} on {self.around.facts['device']}, into {self.directory}")
        try:
            stopped_early = self._train(on_round)
            self.teaching.end_training()
            self.parts.outcome.end_play()
            evaluation = self.parts.outcome.evaluate()
            evaluation |= self._untrained_return() if evaluation["true_returns"] else {}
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
        self._warn_of_missing_labels(stopped_early)
        settings = cast(TrainSettings, read_settings(self.directory))
        history = read_metrics(self.directory) or [self.last]
        improved = improvement(self.archive, self.parts.labelling.candidates, self.parts.reward, history)
        # An agent that started from a trained one may have had nothing left to gain.
        is_fresh = not (stopped_early or getattr(settings.agent, "init", None))
        stalled = warn_if_stalled(improved if is_fresh else None, self._dataset, progress.labels, progress.steps)
        summary = {
            "steps": progress.steps,
            "labels": progress.labels,
            "clips_shown": clips_shown(self.archive, self.parts.labelling.kind.keep),
            "open_queries": len(progress.pending),
            "wall_s": time.monotonic() - self.meter.started,
            "true_return": _mean_return(evaluation),
            **evaluation,
            "reward_accuracy": self.last["reward_accuracy"],
            "teacher_error_estimate": self.last.get("teacher_error_estimate"),
            "improved": improved,
            "stalled": stalled,
            "reward_hacking_at": None,
            **{key: value for alarm in self.alarms.values() for key, value in alarm.summary().items()},
            **self.teaching.summary(),
            "stopped_by_callback": stopped_early,
            "peak_rss_bytes": max(self.meter.peak_rss, peak_rss()),
            **self.around.facts,
            **origin,
        }
        summary = write_summary(self.directory, summary)
        for line in [*describe_teacher(summary), *describe_evaluation(summary)]:
            display.say(line)
        if stopped_early and progress.steps < budget.steps:
            display.say(f"A callback stopped the run at {progress.steps:,} of {budget.steps:,} steps.")
        display.say(f"Done in {summary['wall_s']:.0f} s: {self.directory}")
        if len(self.archive) and not (shared_score([summary]) and follows_true_reward(self.last)):
            for line in describe_knowledge(summary, self.directory if settings.env.target_ else None):
                display.say(line)
        return summary

    def _train(self, on_round: Callable[[dict[str, Any]], object] | None) -> bool:
        """Returns whether a callback ended the run."""
        progress, budget, reward, stopping = self.progress, self.parts.budget, self.parts.reward, False
        display, signals = self.around.display, self.around.signals
        with closing(display), logs(self.directory, self.around.wandb, progress.steps) as log:
            if self._slow and 0 < progress.steps < budget.steps:
                # A run that was stopped while it waited for answers goes back to waiting, and spends no steps.
                self.meter.note(self._exchange(budget.max_pending))
                self._stop_if_signalled()
            for latest in rounds(self.parts.agent, *self._asking, budget, progress, self.rng):
                stopping = self._observe(latest)
                if isinstance(reward, Lagging):
                    has_all = progress.steps >= budget.steps or progress.labels >= budget.labels
                    reward.may_lag = not (stopping or self._slow or has_all or isinstance(self._dataset, Corrected))
                with signals.held():
                    log(self.last)
                    self._keep_policy(latest)
                    if saved := self.checkpoints.due() or signals.wants_checkpoint or bool(signals):
                        self._checkpoint()
                    display.show(self.last)  # After the checkpoint, since it fails once the terminal has hung up.
                if on_round:
                    on_round(dict(self.last))
                if stopping:
                    fit_to_news(reward, self._dataset, progress)
                    break
                self._stop_if_signalled(saved)
        self._checkpoint()
        return stopping

    def _keep_policy(self, latest: Round) -> None:
        """Saves the policy for `prefrl judge` if the round passed one of `KEPT_AT`. Language models are too large."""
        budget, before = self.parts.budget, latest.steps - sum(map(len, latest.played))
        marks = [budget.warmup_steps + share * (budget.steps - budget.warmup_steps) for share in KEPT_AT]
        is_due = any(before < mark <= latest.steps < budget.steps for mark in marks)
        if is_due and self.last["reward_version"] and not is_text(self.parts.labelling.signature):
            keep_policy(self.directory, latest.steps, self.parts.outcome.save)

    def _untrained_return(self) -> dict[str, float]:
        if not (measure := self.parts.outcome.untrained_return):
            return {}
        try:
            return {"untrained_return": measure()}
        except UsageError as error:  # An agent that was handed over as an object cannot be built anew.
            logger.warning("The untrained policy cannot be played, so no report can normalise by this run. %s", error)
            return {}

    def _exchange(self, most: int) -> Sequence[Comparison]:
        """Takes answers outside of a round. New queries are asked only while fewer than `most` are open."""
        return exchange(*self._asking, replace(self.parts.budget, max_pending=most), self.progress, self.rng)

    def _stop_if_signalled(self, saved: bool = False) -> None:
        if self.around.signals:
            if not saved:
                self._checkpoint()
            self.around.signals.stop()

    def _await_answers(self) -> None:
        """Waits while answers keep coming or a query is on a screen, and fits the reward to all that are stored."""
        progress, patience, say = self.progress, self.parts.labelling.wait_seconds, self.around.display.say
        before, deadline = (progress.labels, self._dataset.added), time.monotonic() + patience
        if progress.pending and patience:
            say(f"Waiting for the answers to {len(progress.pending)} open queries.")
        said = False
        while progress.pending or self._slow:
            if self._exchange(0):
                deadline = time.monotonic() + patience
            if not progress.pending or time.monotonic() >= deadline:
                if self.teaching.dismiss(at_once=not patience):
                    self._exchange(0)
                    break
                if not said:
                    say("Waiting for the answer to a query that is on somebody's screen.")
                said = True
            self._stop_if_signalled()
            time.sleep(_POLL_SECONDS)
        if (progress.labels, self._dataset.added) != before:
            fit_to_news(self.parts.reward, self._dataset, progress)
            self._checkpoint()

    def _warn_of_missing_labels(self, stopped_early: bool) -> None:
        progress, wanted = self.progress, self.parts.budget.labels
        if progress.labels < wanted and not (stopped_early or self.teaching.is_satisfied):
            logger.warning("Only %d of %d labels were given before the steps ran out.", progress.labels, wanted)
        if progress.pending:
            logger.warning("%d queries were left open. A larger wait_seconds waits longer.", len(progress.pending))
        if self.parts.outcome.terminates:
            warn_if_blind_to_endings(self.parts.reward)
        if not self.parts.reward.version:
            logger.warning("No comparison was answered other than by a skip, so the agent has not been trained.")
        elif not (self.last["reward_version"] or stopped_early):
            logger.warning(
                "The first labels came only in the last round, so the agent has not been trained. Raise steps, or "
                "lower warmup_steps."
            )

    def _observe(self, latest: Round) -> bool:
        """Measures the round into `last`, and returns whether a callback has asked to stop."""
        outcome = self.parts.outcome
        self.last = self.meter.measure(latest)
        if every := outcome.evaluate_every:
            due = latest.steps // every > (latest.steps - sum(map(len, latest.played))) // every
            evaluation = outcome.evaluate() if due else {}
            self.last["eval_return"] = _mean_return(evaluation)
            if "success_rate" in self.last:
                self.last["eval_success_rate"] = evaluation.get("success_rate")
        for alarm in self.alarms.values():
            alarm.check(latest, self.last)
        view = RunView(
            metrics={},
            played=[piece for piece in latest.played if not piece.void],
            answers=latest.answers,
            agent=outcome.model,
            reward=self.parts.reward,
            dataset=self._dataset,
            run_dir=self.directory,
        )
        for callback in self.around.callbacks:
            view.metrics = dict(self.last)
            self.last |= added_metrics(callback, view)
        return view.stopping

    def _checkpoint(self) -> None:
        reward, signals = self.parts.reward, self.around.signals
        with signals.held():
            signals.wants_checkpoint = False
            # The models come first, as saving them refuses weights that are NaN.
            if isinstance(reward, Saveable) and reward.version:
                reward.save(self.directory)
            self.parts.outcome.save(self.directory)
            parts = {name: capture(part) for name, part in self.stateful.items()}
            self.checkpoints.save(self.progress.steps, {"parts": parts, "metrics": self.last})


def _mean_return(evaluation: Mapping[str, Any]) -> float | None:
    return float(np.mean(evaluation["true_returns"])) if evaluation.get("true_returns") else None
