"""Connects a run's teacher, quick or slow, to the loop and the archive, and keeps the run in step with a slow one."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from prefrl.core import Comparison, Query, Selector, Teacher
from prefrl.feedback.answers import read_open_queries
from prefrl.feedback.dataset import Dataset
from prefrl.feedback.kinds import Kind
from prefrl.loop import Budget, Progress
from prefrl.queries.arranging import Repeating, Unasked
from prefrl.runs.directory import read_summary
from prefrl.runs.signals import Signals
from prefrl.runs.store import Store
from prefrl.teachers.roles import Attended, SlowTeacher, TeacherContext
from prefrl.teachers.volunteering import Volunteering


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
    ended: bool = field(default=False, init=False)
    """Whether the run has left its loop, which a callback can make it do before the steps are played."""
    _saved: Mapping[str, Any] | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.labels = self.budget.labels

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
        progress = self.progress
        if query.id not in progress.pending:
            progress.pending[query.id] = query
            progress.labels -= 1
            progress.fitted = max(progress.fitted - 1, 0)  # The next round fits the reward without it.
            self.dataset.remove(query.id)

    def withdraw(self, query_id: str) -> None:
        self.progress.pending.pop(query_id, None)

    def is_over(self) -> bool:
        return self.ended or self.progress.steps >= self.budget.steps

    def must_wait(self) -> bool:
        progress, budget = self.progress, self.budget
        if self.lead is None or self.signals or not progress.pending:
            return False
        return progress.labels < budget.labels_due(progress.steps - round(self.lead * budget.steps))

    def has_finished(self) -> bool:
        return read_summary(self.directory) is not None

    def state_dict(self) -> dict[str, Any]:
        return {"added": self.dataset.added, "labels": {c.query.id: c.marks for c in self.dataset}}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._saved = state


class QuickTeaching:
    """A teacher whose answers pass through the loop. Those from after a killed run's checkpoint are used again."""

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
        self.selector: Selector = Unasked(selector, asked)
        started = teacher.start(context, stack)
        self.ask, self.answers, self.summary = started.ask, started.answers, teacher.summary
        self._teacher, self._training = teacher, context.training

    def record(self, answers: Sequence[Comparison]) -> None:
        """Does nothing, since this teacher archives its answers as they arrive."""

    def end_training(self) -> None:
        self._training.ended = True

    def dismiss(self, at_once: bool = False) -> bool:
        """Returns whether the run may end. With `at_once`, it waits only for an answer that was just taken back."""
        return not isinstance(self._teacher, Attended) or self._teacher.stop_taking_answers(at_once)
