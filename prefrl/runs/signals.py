"""Holds back the signals that would end a run, so that it can write a checkpoint first."""

import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

# submitit's comes first, because its handler requeues the job.
_NAMES = ("SIGUSR2", "SIGTERM", "SIGINT", "SIGHUP")
_EXIT_SECONDS = 10.0
"""How long an interrupted run may take to close before SIGTERM ends the process."""


def _say(message: str) -> None:
    with suppress(OSError):  # After a hangup there is no terminal.
        os.write(2, f"{message}\n".encode())


class Stopped(BaseException):
    """Ends a run after a signal."""


class Signals:
    """The signals that have arrived. It is true once there is one.

    A run has `grace_seconds` to finish its round and save itself. After that it is interrupted wherever it is, and
    falls back on its last checkpoint and the labels in its archive.
    """

    def __init__(self, grace_seconds: float) -> None:
        self.received: set[int] = set()
        self._grace_seconds = grace_seconds
        self.wants_checkpoint = False
        """Whether a signal has warned of an end that is still to come."""
        self._held = self._overdue = False
        self._interrupted, self._closed = threading.Event(), threading.Event()

    def __bool__(self) -> bool:
        return bool(self.received)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keeps a block that writes labels or a checkpoint from being interrupted."""
        outer, self._held = self._held, True
        try:
            yield
        finally:
            self._held = outer

    def stop(self) -> None:
        self._interrupted.set()
        raise Stopped

    @contextmanager
    def deferred(self) -> Iterator["Signals"]:
        """Defers the signals until the block has ended or has raised `Stopped`. They then take their course."""
        main = threading.current_thread() is threading.main_thread()
        numbers = [getattr(signal, name) for name in _NAMES if main and hasattr(signal, name)]
        if numbers and hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # As by nohup.
            numbers.remove(signal.SIGHUP)
        previous = {number: signal.signal(number, self._note) for number in numbers}
        if getattr(previous.get(signal.SIGTERM), "__module__", "").startswith("submitit."):
            # submitit ignores the SIGTERM of a preemption, and requeues the job only if that lives to see USR2.
            signal.signal(signal.SIGTERM, lambda *_: setattr(self, "wants_checkpoint", True))
            numbers.remove(signal.SIGTERM)
        try:
            with ExitStack() as stack:
                if main:
                    stack.enter_context(self._watched(numbers))
                yield self
        except Stopped:
            pass
        finally:
            for number, handler in previous.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)
        for number, handler in previous.items():
            if number in self.received:
                if callable(handler):
                    handler(number, None)
                raise SystemExit(128 + number)

    def _note(self, number: int, frame: Any) -> None:
        if self._overdue:
            self.received.add(number)
            if not (self._held or self._interrupted.is_set() or self._closed.is_set()):
                _say("The round is taking too long. Stopping now; the labels and the last checkpoint are kept.")
                self.stop()
        elif number == signal.SIGINT and number in self.received:
            raise KeyboardInterrupt
        else:
            if not self.received:
                _say("Stopping after this round. A second Ctrl-C stops at once, without a new checkpoint.")
            self.received.add(number)

    @contextmanager
    def _watched(self, numbers: list[int]) -> Iterator[None]:
        """Watches for signals from a thread, since Python's handlers do not run while native code hangs."""
        reader, writer = socket.socketpair()
        writer.setblocking(False)
        previous = signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
        thread = threading.Thread(target=self._watch, args=(reader, numbers), name="signals", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._closed.set()
            signal.set_wakeup_fd(previous)
            writer.shutdown(socket.SHUT_WR)
            thread.join()
            reader.close()
            writer.close()

    def _watch(self, reader: socket.socket, numbers: list[int]) -> None:
        while (byte := reader.recv(1)) and byte[0] not in numbers:
            pass
        if not byte or self._closed.wait(self._grace_seconds):
            return
        self._overdue, waited = True, 0.0
        while waited < _EXIT_SECONDS or signal.SIGTERM not in {byte[0], *self.received}:
            if not (self._held or self._interrupted.is_set()):
                signal.pthread_kill(threading.main_thread().ident or 0, byte[0])
            if self._closed.wait(0.1):
                return
            waited += 0 if self._held else 0.1
        _say("The run does not respond. Exiting; the labels and the last checkpoint are kept.")
        os._exit(128 + signal.SIGTERM)
