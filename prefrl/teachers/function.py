"""A plain function of fragments as the teacher."""

import asyncio
import inspect
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from prefrl.config.parts import WorkerSettings
from prefrl.core import Comparison, Fragment, Marks, Query, Teacher, to_marks
from prefrl.errors import UsageError
from prefrl.feedback.kinds import Kind, Pairs
from prefrl.teachers.roles import TeacherContext
from prefrl.teachers.slow.query_queue import Ticket
from prefrl.teachers.slow.workers import Workers

_ADVICE = {
    1: "a number, which is higher for a better fragment",
    2: "1 for the first fragment, 0 for the second, 0.5 for a tie, a number between for a slight preference",
}


@dataclass(frozen=True)
class Asking:
    """Gets an answer of the run's kind from a function that takes each fragment as an argument."""

    function: Callable[..., Any]
    kind: Kind = field(default_factory=Pairs)
    inputs: int | None = None
    """The number of fragments that the function takes, or None for any. One for pairs ranks clips by their wins."""

    def __call__(self, fragments: Sequence[Fragment], wait: Callable[[Any], Any] = lambda x: x) -> Marks | None:
        """Returns the function's marks, or None for a skip. `wait` turns what the function returns into its result."""
        clips = len(fragments)
        if (inputs := self.inputs or clips) >= clips:  # A prompt may have too few forks that differ.
            marks = self._marks(wait(self.function(*fragments, *[fragments[-1]] * (inputs - clips))), inputs)
            return self.kind.checked(marks[:clips]) if marks and inputs > clips else marks
        leads = np.zeros(clips)
        for first, second in combinations(range(clips), 2):
            if not (pair := self._marks(wait(self.function(fragments[first], fragments[second])), 2)):
                return None  # A ranking speaks of every pair, and so would say what the function did not.
            leads[[first, second]] += pair[0] - pair[1], pair[1] - pair[0]
        return self._marks(leads, clips)

    def _marks(self, answer: Any, clips: int) -> Marks | None:
        if inspect.iscoroutine(answer):
            raise UsageError(
                "The teacher returned a coroutine. Define it with `async def`, or add +teacher.concurrency=N."
            )
        try:
            return None if (marks := to_marks(answer, clips)) is None else self.kind.checked(marks)
        except UsageError as error:
            advice = _ADVICE.get(clips, "a number for each fragment, which is higher for a better one")
            raise UsageError(
                f"The teacher returned {answer!r:.80}. {error} Return {advice}, or None to skip."
            ) from None


class FunctionTeacher:
    """Calls the function while training waits, so that a seed repeats exactly."""

    def __init__(self, asking: Asking) -> None:
        self._asking = asking
        self._queries: deque[Query] = deque()

    def ask(self, queries: Sequence[Query]) -> None:
        self._queries.extend(queries)

    def answers(self) -> list[Comparison]:
        """Answers one query at a time, so that each is stored before the function has another chance to fail."""
        if not self._queries:
            return []
        query = self._queries.popleft()
        return [Comparison(query, self._asking(query.fragments))]


@dataclass
class SlowFunction:
    """Calls the function beside the training. The settings are documented in `configs/teacher/function.yaml`."""

    asking: Asking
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

    def summary(self) -> dict[str, Any]:
        return {"teacher": {"labelled_by": "function", **self._workers.figures()}}

    def _run_events(self) -> None:
        self._events.run_forever()
        for task in (unfinished := asyncio.all_tasks(self._events)):
            task.cancel()
        if unfinished:
            self._events.run_until_complete(asyncio.wait(unfinished))
        self._events.close()

    def _judge(self, query: Query, ticket: Ticket) -> Marks | None:
        """Reverses the fragments of a repeated query, which shows up a function that favours one place."""
        step = -1 if ticket.repeat else 1
        marks = self.asking(query.fragments[::step], self._result)
        return marks and marks[::step]

    def _result(self, answer: Any) -> Any:
        return (
            asyncio.run_coroutine_threadsafe(answer, self._events).result() if inspect.iscoroutine(answer) else answer
        )
