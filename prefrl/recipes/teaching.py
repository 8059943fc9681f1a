"""Connects a run's teacher, quick or slow, to the loop and the archive."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any

from prefrl.config.parts import SlowSettings
from prefrl.config.sections import TrainSettings
from prefrl.core import Comparison, Query, Selector, Teacher
from prefrl.data.answers import AnswerBook
from prefrl.envs.camera import Renderer
from prefrl.errors import UsageError
from prefrl.loop import Budget, Progress
from prefrl.queries.repeating import Repeating
from prefrl.queries.unasked import Unasked
from prefrl.recipes.pacing import Pacing, require_pictures
from prefrl.recipes.store import Store
from prefrl.runs.signals import Signals
from prefrl.teachers.roles import Lesson, Repeatable, Simulating, SlowTeacher
from prefrl.teachers.volunteering import Volunteering


class Teaching:
    """The loop's teacher. It takes queries once `open` has been called on a directory that the run has claimed."""

    def __init__(self, teacher: Any, settings: TrainSettings, signals: Signals, *, learns: bool) -> None:
        self._given, self._signals = teacher, signals
        self._slow = teacher if isinstance(teacher, SlowTeacher) else None
        self.is_slow = self._slow is not None
        self.labels = settings.labels if learns else 0
        self.simulated = self.labels > 0 and isinstance(teacher, Simulating) and teacher.needs_true_reward
        self.repeats = isinstance(teacher, Repeatable) and teacher.repeatable and not settings.demos
        self.filming: SlowSettings | None = self._slow.settings if self._slow and self._slow.looks else None
        if self.filming and not learns:
            raise UsageError("This teacher has nothing to teach a true or frozen reward. Add teacher=oracle.")
        if self.filming:
            require_pictures(settings)

    def prepare(self, directory: Path, stack: ExitStack, *, finished: bool) -> None:
        self._directory, self._stack = directory, stack
        if self._slow and not finished:
            self._slow.prepare(directory, stack)

    def join(self, store: Store, progress: Progress, budget: Budget, say: Callable[[str], None]) -> dict[str, Any]:
        """Returns, by name, the parts that may have a state to checkpoint."""
        self._store, self._progress = store, progress
        if not self._slow:
            return {"teacher": self._given}
        self._pacing = Pacing(
            directory=self._directory,
            dataset=store.dataset,
            progress=progress,
            budget=budget,
            lead=self._slow.settings.lead,
            signals=self._signals,
            say=say,
        )
        return {"teacher": self._given, "pacing": self._pacing}

    def choosing(self, selector: Selector) -> Selector:
        """Returns the selector, kept from putting a pair to this teacher that has been answered already."""
        if not self._slow:
            return Repeating(selector, self._store.ahead)
        self._unasked = Unasked(selector)
        return self._unasked

    def open(self, camera: Renderer | None) -> None:
        store = self._store
        known = store.archive.ids() - store.ahead.keys()
        if self._slow:
            self._unasked.note(chain((c.query for c in store.archive), AnswerBook(store.archive).open_queries()))
        self._teacher: Teacher = (
            self._slow.start(Lesson(store.archive, camera, self._pacing), self._stack)
            if self._slow
            else Volunteering(self._given, self._progress.pending, store.add_volunteered, known)
        )

    def ask(self, queries: Sequence[Query]) -> None:
        self._teacher.ask(queries)

    def answers(self) -> Sequence[Comparison]:
        return [self._store.ahead.get(answer.query.id, answer) for answer in self._teacher.answers()]

    def record(self, answers: Sequence[Comparison]) -> None:
        if not self._slow:  # A slow teacher archives its answers as they arrive.
            with self._signals.held():
                self._store.archive.record([x for x in answers if not self._store.ahead.pop(x.query.id, None)])

    def dismiss(self) -> bool:
        return self._slow.dismiss() if self._slow else True

    def summary(self) -> dict[str, Any]:
        return self._slow.summary() if self._slow else {}
