"""Keeps the comparisons that a teacher builds itself."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from prefrl.core import Comparison, Query, Teacher
from prefrl.errors import UsageError

logger = logging.getLogger(__name__)


@dataclass
class Volunteering:
    """Sorts a teacher's comparisons into answers to the open queries, and others, which go to `store`.

    A comparison of an open query's two fragments answers it, whatever its id and its order.
    """

    teacher: Teacher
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
                volunteered.append(given)
                self.known.add(given.query.id)
        if volunteered:
            self.store(volunteered)
        return list(answers.values())

    def _as_answer(self, given: Comparison) -> Comparison | None:
        if given.query.id in self.pending:
            return given
        sides, label = (given.query.first.public, given.query.second.public), given.p_first
        for query in (x for x in self.pending.values() if x.id not in self.known):
            if sides == (query.first.public, query.second.public):
                return Comparison(query, label)
            if sides == (query.second.public, query.first.public):
                return Comparison(query, None if label is None else 1 - label)
        return None
