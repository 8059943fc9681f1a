"""Holds back the signals that would end a run, until it has a checkpoint."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# submitit's comes first: its handler requeues the job.
_NAMES = ("SIGUSR2", "SIGTERM", "SIGINT")


class Stopped(BaseException):
    """Raised by a run that has saved itself after a signal."""


@contextmanager
def deferred_signals() -> Iterator[set[int]]:
    """Yields the signals received so far. Once the block raises `Stopped`, they take their course."""
    received: set[int] = set()

    def note(number: int, frame: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        if not received:
            os.write(2, b"Stopping after this round. A second Ctrl-C stops at once, without a new checkpoint.\n")
        received.add(number)

    main = threading.current_thread() is threading.main_thread()
    numbers = [getattr(signal, name) for name in _NAMES if main and hasattr(signal, name)]
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    except Stopped:
        pass
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
    for number, handler in previous.items():
        if number in received:
            if callable(handler):
                handler(number, None)
            raise SystemExit(128 + number)
