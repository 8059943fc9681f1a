"""Connects a run's teacher, quick or slow, to the loop and the archive, and keeps the run in step with a slow one."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np

from prefrl.core import Candidates, Comparison, Comparisons, Query, RewardModel, Selector, Teacher, Trajectory
from prefrl.envs.camera import Renderer
from prefrl.feedback.answers import read_open_queries
from prefrl.feedback.dataset import Dataset
from prefrl.feedback.kinds import Kind
from prefrl.loop import Budget, Progress
from prefrl.queries.arranging import Repeating, Unasked
from prefrl.queries.schedule import Schedule
from prefrl.runs.directory import read_summary
from prefrl.runs.signals import Signals
from prefrl.runs.store import Store
from prefrl.teachers.roles import Attended, SlowTeacher, TeacherContext
from prefrl.teachers.volunteering import Volunteering

ENOUGH_FILE = "asking_ended"
"""An empty file, which is there from when a person ends the asking until the run finishes."""
_WATCHED_SECONDS = 5
"""People who ask to see the present agent are shown this much of its latest play."""
_SHORTEST_BREAK = 60
"""A person would only wait through a break of fewer seconds than this."""
_TIMED_ROUNDS = 3
"""The speed of training is that of so many of the latest rounds."""


@runtime_checkable
class Recent(Protocol):
    """Candidates that are the agent's own play, in a form that can be shown."""

    def latest(self, steps: int) -> Trajectory | None:
        """Returns at most so many steps of a recent episode."""


@dataclass(kw_only=True)
class Synchroniser:
    """Keeps the loop's counts in step with answers that change, and training at most `lead` ahead of the labels."""

    directory: Path
    dataset: Dataset
    progress: Progress
    budget: Budget
    lead: float | None
    signals: Signals
    say: Callable[[str], None]
    play: Candidates | None = None
    camera: Renderer | None = None
    latest_play: Trajectory | None = field(default=None, init=False)
    ended: bool = field(default=False, init=False)
    """Whether the run has left its loop, which a callback can make it do before the steps are played."""
    _saved: Mapping[str, Any] | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.labels, self.asking = self.budget.labels, not (self.directory / ENOUGH_FILE).exists()
        due = self.budget.labels_due
        self._sittings = due if isinstance(due, Schedule) and due.sittings else None
        self._rounds: deque[tuple[int, float]] = deque(maxlen=_TIMED_ROUNDS)
        self._round_began: tuple[int, float] | None = None
        self._announced: int | None = None
        self.pace: Callable[[], float | None] = lambda: None

    def catch_up(self, open_queries: Sequence[Query]) -> None:
        """Counts each label that differs from the last checkpoint's as new, so that the reward is fitted to it."""
        dataset, progress = self.dataset, self.progress
        progress.pending.clear()
        progress.pending.update((query.id, query) for query in open_queries)
        if self._saved is None:
            return
        known = self._saved["labels"]
        news = [c for c in dataset if known.get(c.query.id) != c.marks]
        for revised in [c for c in news if c.query.id in known]:
            dataset.remove(revised.query.id)
            dataset.extend([revised])
        dataset.added = self._saved["added"] + max(len(news), len(dataset) < len(known))

    def reopen(self, query: Query) -> None:
        if query.id not in self.progress.pending:
            self.progress.pending[query.id] = query
            self._forget_answer(query.id)

    def withdraw(self, query_id: str) -> None:
        if not self.progress.pending.pop(query_id, None):  # Its answer was taken back just before.
            self._forget_answer(query_id)

    def _forget_answer(self, query_id: str) -> None:
        self.progress.labels -= 1
        self.progress.fitted = max(self.progress.fitted - 1, 0)  # The next round fits the reward without it.
        self.dataset.remove(query_id)

    def is_over(self) -> bool:
        return self.ended or self.progress.steps >= self.budget.steps

    def must_wait(self) -> bool:
        progress, budget = self.progress, self.budget
        if self.lead is None or self.signals or not progress.pending or not self.asking:
            return False
        # Training goes on during a sitting, for as long as the answers keep up with a steady schedule.
        needed = self._sittings.steady if self._sittings else budget.labels_due
        return progress.labels < needed(progress.steps - round(self.lead * budget.steps)) or self._would_run_dry()

    def _would_run_dry(self) -> bool:
        """New queries are chosen only between rounds, so a long round could leave a person without any."""
        progress, pending, pace = self.progress, len(self.progress.pending), self.pace()
        has_more = progress.labels + pending < self.budget.labels_due(progress.steps)
        return has_more and pace is not None and pending * pace < self._round_seconds()

    def _round_seconds(self) -> float:
        return max((seconds for _, seconds in self._rounds.copy()), default=0)

    def _skip_short_break(self) -> None:
        """Begins the next sitting as this one runs out, if the break would be under a minute and shorter than it."""
        outlook, pace = self.outlook(), self.pace()
        if not (self._sittings and pace and (coming := outlook["next_sitting"])) or coming["seconds"] is None:
            return
        left = max(outlook["due"] - self.progress.labels, 0) * pace
        is_short = coming["seconds"] - left < min(_SHORTEST_BREAK, coming["labels"] * pace)
        # Its queries are chosen after the next round, and must then be drawn.
        if is_short and left < 2 * (self._round_seconds() + pace):
            self._sittings.begun = self._sittings.next_sitting(self.progress.steps) or 0

    def set_asking(self, asking: bool) -> None:
        if asking:
            (self.directory / ENOUGH_FILE).unlink(missing_ok=True)
        else:
            (self.directory / ENOUGH_FILE).touch()
        self.asking = asking

    def outlook(self) -> dict[str, Any]:
        steps, due, coming = self.progress.steps, self.budget.labels_due, None
        if self._sittings and self.asking and not self.is_over() and (start := self._sittings.next_sitting(steps)):
            coming = {"labels": due(start) - due(steps), "seconds": self._seconds_until(start)}
        return {"due": due(steps), "next_sitting": coming, "seconds_left": self._seconds_until(self.budget.steps)}

    @contextmanager
    def between_rounds(self) -> Iterator[None]:
        """Surrounds the taking of answers, whose time does not count towards the speed of training."""
        steps, (before, began) = self.progress.steps, self._round_began or (0, 0.0)
        if before and steps > before:
            self._rounds.append((steps - before, time.monotonic() - began))
        if steps > before and isinstance(self.play, Recent):
            self.latest_play = self.play.latest(math.ceil(_WATCHED_SECONDS * (self.camera.fps if self.camera else 1)))
        self._round_began = None
        self._skip_short_break()
        self._announce()
        yield
        self._round_began = steps, time.monotonic()

    def _seconds_until(self, step: int) -> float | None:
        """Estimates when the round that reaches `step` will end. It is None before a round has been timed."""
        if not (rounds := self._rounds.copy()):
            return None
        steps, seconds = map(sum, zip(*rounds, strict=True))
        before, began = self._round_began or (self.progress.steps, time.monotonic())
        played = math.ceil((step - before) / self.budget.round_steps) * self.budget.round_steps
        return max(played * seconds / steps - (time.monotonic() - began), 0)

    def _announce(self) -> None:
        """Tells the terminal when a break begins and when it ends."""
        outlook, labels = self.outlook(), self.progress.labels
        coming = outlook["next_sitting"]
        is_worth_leaving = coming and (coming["seconds"] or 0) >= _SHORTEST_BREAK
        if self._announced is not None and outlook["due"] > self._announced:
            self.say(f"A sitting of {outlook['due'] - labels} questions is waiting at the page.")
            self._announced = None
        elif self._announced is None and labels >= outlook["due"] and is_worth_leaving:
            self.say(f"The next sitting has {coming['labels']} questions, in about {coming['seconds'] / 60:.0f} min.")
            self._announced = outlook["due"]

    def has_finished(self) -> bool:
        return read_summary(self.directory) is not None

    def state_dict(self) -> dict[str, Any]:
        return {"added": self.dataset.added, "labels": {c.query.id: c.marks for c in self.dataset}}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._saved = state


class QuickTeaching:
    """A teacher whose answers pass through the loop. Those from after a killed run's checkpoint are used again."""

    is_satisfied = False

    def __init__(
        self, teacher: Teacher, kind: Kind, selector: Selector, store: Store, progress: Progress, signals: Signals
    ) -> None:
        known = store.archive.ids() - store.ahead.keys()
        self._teacher = Volunteering(teacher, kind, progress.pending, store.add_volunteered, known)
        self._store, self._signals = store, signals
        self.selector: Selector = Repeating(selector, store.ahead)

    def ask(self, queries: Sequence[Query]) -> None:
        self._teacher.ask(queries)

    def answers(self) -> Sequence[Comparison]:
        return [self._store.ahead.get(answer.query.id, answer) for answer in self._teacher.answers()]

    def record(self, answers: Sequence[Comparison]) -> None:
        with self._signals.held():
            self._store.archive.record([x for x in answers if not self._store.ahead.pop(x.query.id, None)])

    def end_training(self) -> None:
        """Does nothing, since nobody watches this teacher's progress."""

    def dismiss(self, at_once: bool = False) -> bool:
        return True

    def summary(self) -> dict[str, Any]:
        return {}


class SlowTeaching:
    """A teacher who answers beside the training, and is never asked the same query twice."""

    def __init__(self, teacher: SlowTeacher, selector: Selector, context: TeacherContext, stack: ExitStack) -> None:
        asked = chain((c.query for c in context.archive), read_open_queries(context.archive))
        self._unasked, self._started = Unasked(selector, asked), teacher.start(context, stack)
        self.selector: Selector = self
        self.ask, self._teacher, self._training = self._started.ask, teacher, context.training
        self._synchroniser = context.training if isinstance(context.training, Synchroniser) else None

    @property
    def is_satisfied(self) -> bool:
        """Whether the teacher has ended the asking, so that the labels which are missing are not wanted."""
        return bool(self._synchroniser and not self._synchroniser.asking)

    def select(
        self, candidates: Candidates, count: int, reward: RewardModel, dataset: Comparisons, rng: np.random.Generator
    ) -> list[Query]:
        return [] if self.is_satisfied else self._unasked.select(candidates, count, reward, dataset, rng)

    def answers(self) -> Sequence[Comparison]:
        with self._synchroniser.between_rounds() if self._synchroniser else nullcontext():
            return self._started.answers()

    def record(self, answers: Sequence[Comparison]) -> None:
        """Does nothing, since this teacher archives its answers as they arrive."""

    def end_training(self) -> None:
        self._training.ended = True

    def dismiss(self, at_once: bool = False) -> bool:
        """Returns whether the run may end. With `at_once`, it waits only for an answer that was just taken back."""
        return not isinstance(self._teacher, Attended) or self._teacher.stop_taking_answers(at_once)

    def summary(self) -> dict[str, Any]:
        """Returns the teacher's entries for the summary. A later stage asks again, however this one has ended."""
        if self._synchroniser:
            (self._synchroniser.directory / ENOUGH_FILE).unlink(missing_ok=True)
        return self._teacher.summary()
