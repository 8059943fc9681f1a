"""The queue of open queries in the role of the teacher."""

import threading
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from queue import SimpleQueue

from prefrl.core import PLACES, Comparison, Fragment, Query
from prefrl.teachers.roles import Training
from prefrl.teachers.slow.clips import Illustrator, key_of
from prefrl.teachers.slow.query_queue import QueryQueue, Withdrawn

GRACE_SECONDS = 5
"""The seconds that a stopping run gives to the clips that are not yet drawn, and to the calls that are under way."""
_REMIND_SECONDS = 600
"""The seconds between two reminders that training is waiting for answers."""


class Relay:
    """Draws queries and posts them to the queue, and brings its answers back to the loop.

    While training runs, only `ahead` queries are drawn before anyone asks for them.
    """

    def __init__(
        self, queue: QueryQueue, illustrator: Illustrator | None, training: Training, *, ahead: float, reminder: str
    ) -> None:
        self._urgent: SimpleQueue[tuple[Fragment, Path, Future[None]]] = SimpleQueue()
        self._queue, self._illustrator, self._training = queue, illustrator, training
        self._ahead, self._reminder, self._remind_at = ahead, reminder, 0.0
        self._thread = ThreadPoolExecutor(1, "clips")
        self._drawing: deque[Future[None]] = deque()
        self._closing = threading.Event()
        self._failure: BaseException | None = None
        training.catch_up(waiting := queue.book.open_queries())
        self._asked = {query.id for query in waiting}

    def ask(self, queries: Sequence[Query]) -> None:
        """Passes over the queries that it has been asked already, posted or not."""
        for query in queries:
            if query.id not in self._asked and query not in self._queue:
                self._asked.add(query.id)
                self._drawing.append(self._thread.submit(self._post, query))

    def answers(self) -> list[Comparison]:
        """Returns new answers, which are in the archive already. While training is too far ahead, it waits for one."""
        while True:
            while self._drawing and self._drawing[0].done():
                self._drawing.popleft().result()
            if self._failure:
                raise self._failure
            answers, changes = [], self._queue.changes(0.2 if self._must_wait() else 0)
            for change in changes:
                if isinstance(change, Withdrawn):
                    self._training.withdraw(change.id)
                else:
                    self._training.reopen(change.query if isinstance(change, Comparison) else change)
                    answers += [change] if isinstance(change, Comparison) else []
            if answers or any(isinstance(x, Withdrawn) for x in changes) or not self._must_wait():
                return answers
            if time.monotonic() >= self._remind_at:
                self._remind_at = time.monotonic() + _REMIND_SECONDS
                self._training.say(self._reminder)

    def is_drawing(self) -> bool:
        """Returns whether a query has been asked whose clips are not ready yet. Any thread may call it."""
        return not all(future.done() for future in self._drawing.copy())

    def fail(self, error: BaseException) -> None:
        """Has the loop's next call of `answers` raise the first error that another thread has met."""
        self._failure = self._failure or error

    def close(self) -> None:
        self._closing.set()
        for late in wait(self._drawing, 0 if self._failure else GRACE_SECONDS).not_done:
            late.cancel()
        if self._illustrator:
            self._thread.submit(self._illustrator.close)  # A graphics context belongs to its thread.
        self._thread.shutdown()

    def draw_first(self, fragment: Fragment, stem: Path) -> None:
        """Draws a fragment before the queries that wait to be drawn, and returns then. Any thread may call it."""
        self._urgent.put((fragment, stem, drawn := Future[None]()))
        self._thread.submit(self._draw_urgent)
        drawn.result()

    def _must_wait(self) -> bool:
        return self._training.must_wait() and not self._queue.dismissed

    def _draw_urgent(self) -> None:
        while self._illustrator and not self._urgent.empty():
            fragment, stem, drawn = self._urgent.get()
            try:
                self._illustrator.draw(fragment, stem)
                drawn.set_result(None)
            except Exception as error:
                drawn.set_exception(error)

    def _post(self, query: Query) -> None:
        while self._queue.unclaimed() >= self._ahead and not (self._training.must_wait() or self._closing.wait(0.05)):
            pass
        if self._illustrator and self._queue.asking:
            for side, fragment in zip(PLACES, query.fragments, strict=False):
                self._draw_urgent()
                self._illustrator.draw(fragment, self._queue.clips.stem(key_of(query.id), side))
        self._queue.post(query)
