"""Keeps the comparisons that a teacher builds itself."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from prefrl.core import Comparison, Query, Teacher
from prefrl.errors import UsageError
from prefrl.feedback.kinds import Kind

logger = logging.getLogger(__name__)


@dataclass
class Volunteering:
    """Sorts a teacher's comparisons into answers to the open queries, and others, which go to `store`.

    A comparison of an open query's fragments answers it, whatever its id and its order. It is of the run's `kind`.
    """

    teacher: Teacher
    kind: Kind
    pending: Mapping[str, Query]
    store: Callable[[Sequence[Comparison]], None]
    known: set[str]
    """The ids of the comparisons that are stored already."""
    _warned: bool = field(default=False, init=False)

    def ask(self, queries: Sequence[Query]) -> None:
        self.teacher.ask(queries)

    def answers(self) -> list[Comparison]:
        answers: dict[str, Comparison] = {}
        volunteered = []
        for given in self.teacher.answers():
            if not isinstance(given, Comparison):
                raise UsageError(f"A teacher's answers() must return Comparison objects, not {given!r:.80}.")
            if given.query.id in self.known:
                if not self._warned:
                    logger.warning("The teacher has answered a query more than once. Its first answer stands.")
                self._warned = True
            elif answer := self._as_answer(given):
                answers[answer.query.id] = answer
                self.known |= {given.query.id, answer.query.id}
            else:
                volunteered.append(self._of_kind(given) if len(given.query.fragments) == self.kind.clips else given)
                self.known.add(given.query.id)
        if volunteered:
            self.store(volunteered)
        return list(answers.values())

    def _as_answer(self, given: Comparison) -> Comparison | None:
        if given.query.id in self.pending:
            return self._of_kind(given)
        sides = [fragment.public for fragment in given.query.fragments]
        for query in (x for x in self.pending.values() if x.id not in self.known):
            if sorted(sides) == sorted(asked := [fragment.public for fragment in query.fragments]):
                marks = (
                    given.marks if sides == asked or not given.marks else [given.marks[sides.index(x)] for x in asked]
                )
                return self._of_kind(replace(given, query=query, marks=marks))  # type: ignore[arg-type]
        return None

    def _of_kind(self, given: Comparison) -> Comparison:
        return replace(given, marks=given.marks and self.kind.checked(given.marks), kind=self.kind.name)
