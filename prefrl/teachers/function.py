"""A plain function of two fragments as the teacher."""

import asyncio
import inspect
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prefrl.config.parts import WorkerSettings
from prefrl.core import Comparison, Fragment, Query, Teacher
from prefrl.errors import UsageError
from prefrl.teachers.roles import TeacherContext
from prefrl.teachers.slow.query_queue import Ticket
from prefrl.teachers.slow.workers import Workers

Prefer = Callable[[Fragment, Fragment], Any]
"""Returns `p_first`. True and False count as 1 and 0."""


class FunctionTeacher:
    """Calls the function while training waits, so that a seed repeats exactly."""

    def __init__(self, prefer: Prefer) -> None:
        self._prefer = prefer
        self._queries: deque[Query] = deque()

    def ask(self, queries: Sequence[Query]) -> None:
        self._queries.extend(queries)

    def answers(self) -> list[Comparison]:
        """Answers one query at a time, so that each is stored before the function has another chance to fail."""
        if not self._queries:
            return []
        query = self._queries.popleft()
        return [_comparison(query, self._prefer(query.first, query.second))]


@dataclass
class SlowFunction:
    """Calls the function beside the training. The settings are documented in `configs/teacher/function.yaml`."""

    prefer: Prefer
    name: str
    settings: WorkerSettings

    @property
    def looks(self) -> bool:
        return self.settings.frames > 0

    def prepare(self, directory: Path, stack: ExitStack) -> None:
        """Does nothing, since a function shows its faults only when it is called."""

    def start(self, context: TeacherContext, stack: ExitStack) -> Teacher:
        # All coroutines run on one event loop, so that they can share a client.
        self._events = asyncio.new_event_loop()
        threading.Thread(target=self._run_events, daemon=True).start()
        stack.callback(self._events.call_soon_threadsafe, self._events.stop)
        self._workers = Workers(self._judge, self.name, self.settings, context, stack)
        return self._workers.relay

    def dismiss(self) -> bool:
        return True

    def summary(self) -> dict[str, Any]:
        return {"teacher": {"labelled_by": "function", **self._workers.figures()}}

    def _run_events(self) -> None:
        self._events.run_forever()
        for task in (unfinished := asyncio.all_tasks(self._events)):
            task.cancel()
        if unfinished:
            self._events.run_until_complete(asyncio.wait(unfinished))
        self._events.close()

    def _judge(self, query: Query, ticket: Ticket) -> float | None:
        """Swaps the sides of a repeated query, which shows up a function that favours one of them."""
        answer = self.prefer(query.second, query.first) if ticket.repeat else self.prefer(query.first, query.second)
        if inspect.iscoroutine(answer):
            answer = asyncio.run_coroutine_threadsafe(answer, self._events).result()
        label = _comparison(query, answer).p_first
        return 1 - label if ticket.repeat and label is not None else label


def _comparison(query: Query, answer: Any) -> Comparison:
    try:
        return Comparison(query, None if answer is None else float(answer))
    except (TypeError, ValueError):
        advice = " Define it with `async def`, or add +teacher.concurrency=N." if inspect.iscoroutine(answer) else ""
        raise UsageError(
            f"The teacher returned {answer!r}. Return 1 for the first fragment, 0 for the second, "
            f"0.5 for a tie or None to skip.{advice}"
        ) from None
