"""A plain function of two fragments as the teacher."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from prefrl.core import Comparison, Fragment, Query
from prefrl.errors import UsageError


class FunctionTeacher:
    """`prefer(first, second)` returns `p_first`. True and False count as 1 and 0."""

    def __init__(self, prefer: Callable[[Fragment, Fragment], Any]) -> None:
        self._prefer = prefer
        self._queries: deque[Query] = deque()

    def ask(self, queries: Sequence[Query]) -> None:
        self._queries.extend(queries)

    def answers(self) -> list[Comparison]:
        """Answers one query at a time, so that each is stored before the function has another chance to fail."""
        if not self._queries:
            return []
        query = self._queries.popleft()
        answer = self._prefer(query.first, query.second)
        try:
            return [Comparison(query, None if answer is None else float(answer))]
        except (TypeError, ValueError):
            raise UsageError(
                f"The teacher returned {answer!r}. Return 1 for the first fragment, 0 for the second, "
                "0.5 for a tie or None to skip."
            ) from None
