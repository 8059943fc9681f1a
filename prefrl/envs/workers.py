"""Objects that live in processes of their own, on Gymnasium's pool."""

import atexit
import multiprocessing.connection
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import ModuleType
from typing import Any
from unittest.mock import patch

import cloudpickle
import gymnasium as gym
import torch
from gymnasium.vector import AsyncVectorEnv

from prefrl.errors import TrainingError, UsageError

_CLOSING_SECONDS = 30


class Workers:
    """Holds `build(share)` for each of `shares`.

    They come from a fresh interpreter, since CUDA and OpenGL do not survive a fork. What the user's script defines
    travels by value, so that script is not run again, and needs no guard.
    """

    def __init__(self, build: Callable[[Any], Any], shares: Sequence[Any]) -> None:
        try:
            parcels = [cloudpickle.dumps((build, share)) for share in shares]
        except Exception as error:
            raise UsageError(f"The environment cannot be sent to a worker ({error}). Set env.workers=0.") from error
        if multiprocessing.current_process().daemon:
            raise UsageError("This process is a daemon, and so can start no workers. Set env.workers=0.")
        method = "forkserver" if "forkserver" in multiprocessing.get_all_start_methods() else "spawn"
        if method == "forkserver":
            multiprocessing.get_context(method).set_forkserver_preload(["prefrl.envs.gym"])
        hosts: list[Any] = [lambda parcel=parcel: _Host(parcel) for parcel in parcels]
        with patch.dict(sys.modules, __main__=ModuleType("__main__")):
            self._pool = AsyncVectorEnv(hosts, shared_memory=False, context=method, daemon=False)
        self._is_idle = True
        atexit.register(self.close)
        try:
            self._ask("begin", dict(os.environ))
        except BaseException:
            self.close()
            raise

    def call(self, name: str, *args: Any) -> list[Any]:
        """Calls that method of each object at once, and returns their results."""
        return self._ask("serve", name, args)

    def close(self) -> None:
        atexit.unregister(self.close)
        pool = self._pool
        if self._is_idle:
            self._is_idle = False
            with suppress(EOFError, OSError, multiprocessing.TimeoutError):
                pool.call_async("serve", "close", ())
                pool.call_wait(_CLOSING_SECONDS)
        pool.closed = True
        for process, pipe in zip(pool.processes, pool.parent_pipes, strict=True):
            process.kill()
            process.join()
            pipe.close()

    def _ask(self, name: str, *args: Any) -> list[Any]:
        self._is_idle = False
        try:
            replies = self._pool.call(name, *args)
        except (EOFError, OSError):
            raise TrainingError(self._death()) from None
        self._is_idle = True
        for number, (result, fault) in enumerate(replies):
            if fault:
                raise result or TrainingError(f"The environment failed in worker {number}:\n{fault}")
        return [result for result, _ in replies]

    def _death(self) -> str:
        processes = self._pool.processes
        dead = multiprocessing.connection.wait([process.sentinel for process in processes], 5)
        for number, process in enumerate(processes):
            if process.sentinel in dead:
                process.join()
                code = process.exitcode or 0
                cause = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
                hint = ", as happens when memory runs out" * (code == -9)
                return f"The environments' worker {number} {cause}{hint}. env.workers=0 runs them in this process."
        return "A worker of the environments has stopped answering."


class _Host(gym.Env):
    """The pool takes it for one environment, and only ever calls the methods below."""

    observation_space = action_space = gym.spaces.Discrete(1)

    def __init__(self, parcel: bytes) -> None:
        self._parcel = parcel

    def begin(self, environment: dict[str, str]) -> tuple[Any, str | None]:
        os.environ.update(environment)
        for name in {"SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"} & vars(signal).keys():
            signal.signal(getattr(signal, name), signal.SIG_IGN)  # The run still needs it for its last checkpoint.
        threading.Thread(target=_end_with_parent, daemon=True).start()
        return _attempt(self._build)

    def serve(self, name: str, args: tuple[Any, ...]) -> tuple[Any, str | None]:
        return _attempt(lambda: getattr(self._held, name)(*args))

    def _build(self) -> None:
        torch.set_num_threads(1)
        build, share = cloudpickle.loads(self._parcel)
        self._held = build(share)


def _attempt(work: Callable[[], Any]) -> tuple[Any, str | None]:
    """Returns the result and None, or else any error of ours and the traceback."""
    try:
        return work(), None
    except Exception as error:
        return error if isinstance(error, UsageError | TrainingError) else None, traceback.format_exc().rstrip()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
