"""Connects a run's teacher, quick or slow, to the loop and the archive."""

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import chain
from typing import Any

from prefrl.core import Comparison, Query, Selector, Teacher
from prefrl.feedback.answers import read_open_queries
from prefrl.feedback.kinds import Kind
from prefrl.loop import Progress
from prefrl.queries.repeating import Repeating
from prefrl.queries.unasked import Unasked
from prefrl.runs.signals import Signals
from prefrl.runs.store import Store
from prefrl.teachers.roles import SlowTeacher, TeacherContext
from prefrl.teachers.volunteering import Volunteering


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

    def dismiss(self) -> bool:
        return True

    def summary(self) -> dict[str, Any]:
        return {}


class SlowTeaching:
    """A teacher who answers beside the training, and is never asked the same query twice."""

    def __init__(self, teacher: SlowTeacher, selector: Selector, context: TeacherContext, stack: ExitStack) -> None:
        asked = chain((c.query for c in context.archive), read_open_queries(context.archive))
        self.selector: Selector = Unasked(selector, asked)
        started = teacher.start(context, stack)
        self.ask, self.answers = started.ask, started.answers
        self.dismiss, self.summary = teacher.dismiss, teacher.summary

    def record(self, answers: Sequence[Comparison]) -> None:
        """Does nothing, since this teacher archives its answers as they arrive."""
