"""Works a value out on another core, from this process's memory as it is now."""

import gc
import os
import pickle
import signal
import warnings
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO, NoReturn


class Forked:
    """Calls `compute` in a forked process. A thread would not do for work that spends much of its time in Python.

    That process ends with `close`, or when this object is dropped.
    """

    def __init__(self, compute: Callable[[], Any]) -> None:
        reading, writing = os.pipe()
        self._pipe = os.fdopen(reading, "rb")
        with open(writing, "wb"), warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # The work needs no lock of any other thread.
            if not (process := os.fork()):
                _compute_and_send(compute, writing)
        self.close = weakref.finalize(self, _end, process, self._pipe)

    def __call__(self) -> Any:
        """Waits for the value. It is None if the process failed, and the caller then repeats the work to see why."""
        try:
            return pickle.load(self._pipe)
        except (EOFError, pickle.UnpicklingError):
            return None
        finally:
            self.close()


def at_once(compute: Callable[[], Any]) -> Callable[[], Any]:
    """Stands in for `Forked` where there is no second core."""
    value = compute()
    return lambda: value


def _compute_and_send(compute: Callable[[], Any], writing: int) -> NoReturn:
    with suppress(BaseException):
        gc.freeze()  # The parent's garbage is not this process's to finalise.
        # Signals are for the run to answer, and a killed run must free its lock and its port at once.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        os.closerange(3, writing)
        os.closerange(writing + 1, os.sysconf("SC_OPEN_MAX"))
        value = pickle.dumps(compute())
        with open(writing, "wb") as pipe:
            pipe.write(value)
    os._exit(0)


def _end(process: int, pipe: BinaryIO) -> None:
    pipe.close()
    os.kill(process, signal.SIGKILL)
    os.waitpid(process, 0)
