"""Connects a run's teacher, quick or slow, to the loop and the archive."""

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import chain
from typing import Any

from prefrl.core import Comparison, Query, Selector, Teacher
from prefrl.feedback.answers import read_open_queries
from prefrl.feedback.kinds import Kind
from prefrl.loop import Progress
from prefrl.queries.arranging import Repeating, Unasked
from prefrl.runs.signals import Signals
from prefrl.runs.store import Store
from prefrl.teachers.roles import Attended, SlowTeacher, TeacherContext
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
