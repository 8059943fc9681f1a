"""Puts the questions of a judging to a teacher, quick or slow, and stores each answer as it arrives."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

from prefrl.config.parts import WorkerSettings
from prefrl.core import Query, Teacher
from prefrl.envs.camera import Renderer
from prefrl.feedback.archive import Archive
from prefrl.feedback.kinds import Kind
from prefrl.runs.judging.questions import Labels, Questions
from prefrl.runs.judging.stored import Judging
from prefrl.teachers.roles import Attended, SlowTeacher, TeacherContext
from prefrl.teachers.volunteering import Volunteering

logger = logging.getLogger(__name__)

_OPEN_AT_THE_PAGE = 3
"""So many queries are open at once, so that the next is drawn while a person watches one."""
_REPEATS_FROM = 0.75
"""Only after this share of the answers may a question be asked again, to see whether the teacher guesses."""
_POLL_SECONDS = 0.05


@dataclass(kw_only=True)
class Asking:
    """It is the `Training` of a slow teacher, for whom everything waits and nothing trains."""

    judging: Judging
    questions: Questions
    archive: Archive
    labels: int
    say: Callable[[str], None]
    ended: bool = False
    _pending: dict[str, Query] = field(default_factory=dict)

    def run(
        self, teacher: Teacher | SlowTeacher, kind: Kind, camera: Renderer | None, patience: float, stack: ExitStack
    ) -> None:
        """Asks until there are `labels` answers. A quick teacher that falls silent is left after `patience` seconds."""
        if is_slow := isinstance(teacher, SlowTeacher):
            at_once = (
                teacher.settings.concurrency if isinstance(teacher.settings, WorkerSettings) else _OPEN_AT_THE_PAGE
            )
            started = teacher.start(TeacherContext(self.archive, kind, camera, self, judging=True), stack)
        else:
            volunteer = partial(self.archive.record, origin="volunteered")
            started, at_once = Volunteering(teacher, kind, self._pending, volunteer, self.archive.ids()), 1
        # A question that a killed judging had chosen and never shown is forgotten.
        shown = {*self.answered(), *self._pending}
        self.questions.asked[:] = [x for x in self.questions.asked if shown & {*x.ids}]
        heard = time.monotonic()
        while True:
            while len(self._pending) < at_once and (queries := self._next()):
                self._pending |= {query.id: query for query in queries}
                self.judging.save()
                started.ask(queries)
            if not self._pending and (not isinstance(teacher, Attended) or teacher.stop_taking_answers(False)):
                return
            if answers := [x for x in started.answers() if self._pending.pop(x.query.id, None)]:
                self.archive.record([] if is_slow else answers)
                heard = time.monotonic()
            elif not is_slow and time.monotonic() - heard > patience:
                logger.warning("The teacher has not answered for %g s. A larger wait_seconds waits longer.", patience)
                return
            else:
                time.sleep(_POLL_SECONDS)

    def answered(self) -> Labels:
        asked = {query_id for question in self.questions.asked for query_id in question.ids}
        return {query_id: marks for query_id, marks in self.archive.labels().items() if query_id in asked}

    def _next(self) -> list[Query]:
        labels = self.answered()
        if (room := self.labels - len({*labels, *self._pending})) <= 0:
            return []
        may_repeat = len(self.judging.agents) == 1 and room <= (1 - _REPEATS_FROM) * self.labels
        queries = self.questions.repeated(labels) if may_repeat else []
        return (queries or self.questions.fresh(labels, self._pending))[:room]

    def catch_up(self, open_queries: Sequence[Query]) -> None:
        self._pending |= {query.id: query for query in open_queries}

    def reopen(self, query: Query) -> None:
        self._pending[query.id] = query

    def withdraw(self, query_id: str) -> None:
        self._pending.pop(query_id, None)

    def must_wait(self) -> bool:
        return bool(self._pending)

    def is_over(self) -> bool:
        return True

    def has_finished(self) -> bool:
        return self.ended
