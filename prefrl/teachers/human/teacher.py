"""Puts the people at the labelling page in the role of the teacher."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from prefrl.config.parts import HumanSettings
from prefrl.core import Comparison, Fragment, Query
from prefrl.teachers.human.clips import SIDES, key_of
from prefrl.teachers.human.query_queue import QueryQueue

_AHEAD = 2
_GRACE_SECONDS = 5
"""The time that a stopping run gives to the clips not yet drawn, so that `prefrl label` has them."""


class Illustrator(Protocol):
    def draw(self, fragment: Fragment, stem: Path) -> None:
        """Writes what a person sees of the fragment, adding the ending of its kind to `stem`."""

    def close(self) -> None: ...


class Training(Protocol):
    """The run, as far as people's answers bear on it."""

    def reopen(self, query: Query) -> None:
        """Forgets the answer to a query, if it has been counted."""

    def must_wait(self) -> bool: ...


@dataclass
class Human:
    """The settings are documented in `configs/teacher/human.yaml`. Nothing works before `attach`."""

    settings: HumanSettings

    def attach(
        self, queue: QueryQueue, illustrator: Illustrator, training: Training, on_pause: Callable[[], None]
    ) -> None:
        self._queue, self._illustrator, self._training, self._on_pause = queue, illustrator, training, on_pause
        self._thread = ThreadPoolExecutor(1, "clips")
        self._drawing: deque[Future[None]] = deque()
        self._closing = threading.Event()
        self._remind_at = 0.0

    def ask(self, queries: Sequence[Query]) -> None:
        self._drawing.extend(self._thread.submit(self._post, query) for query in queries if query not in self._queue)

    def answers(self) -> list[Comparison]:
        """Returns new answers, which are in the archive already. While training is too far ahead, it waits for one."""
        while True:
            while self._drawing and self._drawing[0].done():
                self._drawing.popleft().result()
            waiting, answers = self._training.must_wait(), []
            for change in self._queue.changes(0.2 if waiting else 0):
                self._training.reopen(change.query if isinstance(change, Comparison) else change)
                answers += [change] if isinstance(change, Comparison) else []
            if answers or not self._training.must_wait():
                return answers
            if time.monotonic() >= self._remind_at:
                self._remind_at = time.monotonic() + 600
                self._on_pause()

    def close(self) -> None:
        self._closing.set()
        for late in wait(self._drawing, _GRACE_SECONDS).not_done:
            late.cancel()
        self._thread.submit(self._illustrator.close)  # A graphics context belongs to its thread.
        self._thread.shutdown()

    def _post(self, query: Query) -> None:
        # Drawing slows training, so while that runs, only a few pairs are drawn before anyone asks for them.
        while self._queue.unclaimed() >= _AHEAD and not (self._training.must_wait() or self._closing.wait(0.1)):
            pass
        for side in SIDES:
            self._illustrator.draw(getattr(query, side), self._queue.clips.stem(key_of(query.id), side))
        self._queue.post(query)
