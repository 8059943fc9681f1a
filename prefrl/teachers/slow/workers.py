"""Threads that answer the queue's queries beside the training, as people would."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any

from prefrl.config.parts import WorkerSettings
from prefrl.core import PLACES, Marks, Query
from prefrl.errors import UsageError
from prefrl.teachers.roles import TeacherContext
from prefrl.teachers.slow.clips import Stills
from prefrl.teachers.slow.query_queue import QueryQueue, Ticket
from prefrl.teachers.slow.relay import GRACE_SECONDS, Relay

Judge = Callable[[Query, Ticket], Marks | None]
"""Returns the marks of a query. The ticket says in which order to show its fragments."""


class Unjudged(Exception):
    """A judge has no answer to a query, not even a skip. Another is asked in its place, and no label is spent."""


class Workers:
    """Makes up to `settings.concurrency` calls of `judge` at a time, and stores each answer under `author`."""

    def __init__(
        self, judge: Judge, author: str, settings: WorkerSettings, context: TeacherContext, stack: ExitStack
    ) -> None:
        self._judge, self._author = judge, author
        self._stills = Stills(context.camera, settings.frames) if context.camera else None
        self._queue = QueryQueue(
            context.archive, context.kind, 0.0, math.inf, settings.repeat, illustrated=bool(self._stills)
        )
        reminder = f"The run waits for answers from {author}."
        relay = Relay(self._queue, self._stills, context.training, ahead=settings.concurrency, reminder=reminder)
        self.relay = stack.enter_context(closing(relay))
        self._holding: set[str] = set()
        self._lock, self._stopping, self._closed = threading.Lock(), False, False
        # A call cannot be interrupted, so these must not keep the process alive.
        self._threads = [threading.Thread(target=self._work, daemon=True) for _ in range(settings.concurrency)]
        stack.callback(self._close)
        for thread in self._threads:
            thread.start()

    def figures(self) -> dict[str, Any]:
        return self._queue.figures()

    def _work(self) -> None:
        try:
            while not self._stopping:
                with self._lock:
                    if ticket := self._queue.lease(self._author, self._holding):
                        self._holding.add(str(ticket))
                if ticket:
                    self._answer(ticket)
                else:
                    self._queue.await_work(0.2)
        except BaseException as error:
            self._stopping = True
            self.relay.fail(error)

    def _answer(self, ticket: Ticket) -> None:
        settle: Callable[[], object]
        try:
            settle = partial(self._queue.answer, ticket, self._author, self._judge(self._shown(ticket), ticket))
        except Unjudged:
            settle = partial(self._queue.pass_over, ticket)
        with self._lock:
            if not self._closed:  # By then the directory may belong to another run.
                settle()
                self._holding.remove(str(ticket))
                if self._queue.is_settled(ticket):
                    self._queue.clips.remove(ticket.key)

    def _shown(self, ticket: Ticket) -> Query:
        query = self._queue.query(ticket)
        if not self._stills:
            return query
        try:
            stems = (self._queue.clips.stem(ticket.key, side) for side in PLACES)
            shown = [
                replace(x, frames=self._stills.read(stem)) for x, stem in zip(query.fragments, stems, strict=False)
            ]
        except (FileNotFoundError, UsageError):  # Its frames were deleted or damaged while it waited.
            raise Unjudged from None
        return Query.of(shown, query.id)

    def _close(self) -> None:
        self._stopping, deadline = True, time.monotonic() + GRACE_SECONDS
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
        with self._lock:
            self._closed = True
