"""Objects that live in processes of their own, on Gymnasium's pool."""

import atexit
import hashlib
import inspect
import multiprocessing.connection
import os
import pickle
import random
import signal
import site
import sys
import sysconfig
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial, reduce
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

import cloudpickle
import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AsyncVectorEnv

from prefrl.errors import TrainingError, UsageError

_CLOSING_SECONDS = 30
Place = tuple[str, ...]
"""The name of a module, followed by that of a global, or by those of a class and its attribute."""


class Workers:
    """Holds `build(share)` for each of `shares`.

    They come from a fresh interpreter, since CUDA and OpenGL do not survive a fork. What the user's script defines
    travels by value, so that script is not run again, and needs no guard. Values that it has set in modules are
    sent after it. That holds for the user's modules, and for those that `rehearse` names once it has imported them.
    """

    def __init__(self, build: Callable[[Any], Any], shares: Sequence[Any], rehearse: Callable[[], set[str]]) -> None:
        try:
            parcels = [cloudpickle.dumps((build, share, rehearse)) for share in shares]
        except Exception as error:
            raise UsageError(f"The environment cannot be sent to a worker ({error}). Set env.workers=0.") from error
        if multiprocessing.current_process().daemon:
            raise UsageError("This process is a daemon, and so can start no workers. Set env.workers=0.")
        method = "forkserver" if "forkserver" in multiprocessing.get_all_start_methods() else "spawn"
        if method == "forkserver":
            multiprocessing.get_context(method).set_forkserver_preload(["prefrl.envs.gym"])
        hosts: list[Any] = [partial(_Host, parcel, number) for number, parcel in enumerate(parcels)]
        with patch.dict(sys.modules, __main__=ModuleType("__main__")), _start_method(method):
            self._pool = AsyncVectorEnv(hosts, shared_memory=False, context=method, daemon=False)
        self._is_idle = True
        atexit.register(self.close)
        try:
            self._ask("build", _changes(*self._ask("begin", dict(os.environ))[0]))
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

    def __init__(self, parcel: bytes, number: int) -> None:
        self._parcel, self._number = parcel, number

    def begin(self, environment: dict[str, str]) -> tuple[Any, str | None]:
        os.environ.update(environment)
        for name in {"SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"} & vars(signal).keys():
            signal.signal(getattr(signal, name), signal.SIG_IGN)  # The run still needs it for its last checkpoint.
        threading.Thread(target=_end_with_parent, daemon=True).start()
        return _attempt(self._rehearse)

    def build(self, changes: bytes) -> tuple[Any, str | None]:
        return _attempt(partial(self._build, changes))

    def serve(self, name: str, args: tuple[Any, ...]) -> tuple[Any, str | None]:
        return _attempt(lambda: getattr(self._held, name)(*args))

    def _rehearse(self) -> tuple[set[str], dict[Place, bytes | None], set[Place]]:
        """Returns the modules that matter, their values, and those that the environment itself sets as it opens."""
        torch.set_num_threads(1)
        self._builder, self._share, rehearse = cloudpickle.loads(self._parcel)
        before, modules = module_values(user_modules()), set[str]()
        with suppress(Exception):  # It may need a value that has yet to arrive. Otherwise it fails again in `build`.
            modules = rehearse()
        modules = (modules - {"__main__"}) | user_modules()
        values = module_values(modules)
        return modules, values, {place for place, value in before.items() if values.get(place) != value}

    def _build(self, changes: bytes) -> None:
        for (module, *owners, name), value in pickle.loads(changes).items():
            setattr(reduce(getattr, owners, sys.modules[module]), name, value)
        for seed in (np.random.seed, random.seed, torch.manual_seed):  # All workers are born with the same states.
            seed(self._number)
        self._held = self._builder(self._share)


def user_modules() -> set[str]:
    """Returns the names of the imported modules that are neither installed nor ours."""
    roots = [
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
        Path(__file__).parents[1],
    ]
    installed = tuple(f"{root}{os.sep}" for root in roots)
    files = {
        name: vars(module).get("__file__") for name, module in sys.modules.copy().items() if type(module) is ModuleType
    }
    return {
        name
        for name, file in files.items()
        if file and not name.startswith("__") and not file.startswith(installed) and "site-packages" not in file
    }


def module_values(modules: Iterable[str]) -> dict[Place, bytes | None]:
    """Returns a digest of each global and class attribute of these modules, or None if it cannot be pickled."""
    return {place: _digest(value) for place, value in _values(modules)}


def _values(modules: Iterable[str]) -> Iterator[tuple[Place, Any]]:
    for module in sorted(sys.modules.keys() & set(modules)):
        for name, value in list(vars(sys.modules[module]).items()):
            if name.startswith("__") or inspect.ismodule(value):
                continue
            yield (module, name), value
            for key, part in vars(value).items() if inspect.isclass(value) and value.__module__ == module else ():
                if not key.startswith(("__", "_abc")) and (inspect.isfunction(part) or not hasattr(part, "__get__")):
                    yield (module, name, key), part


def _digest(value: Any) -> bytes | None:
    """Functions, sets and spaces count by what they hold, since their pickles differ from one process to the next."""
    if isinstance(value, gym.Space):
        value = repr(value)
    if inspect.isfunction(value):
        value = value.__module__, value.__qualname__, value.__code__.co_code
    try:
        return hashlib.sha256(cloudpickle.dumps(sorted(map(repr, value)) if type(value) is set else value)).digest()
    except Exception:
        return None


def _changes(modules: set[str], fresh: dict[Place, bytes | None], set_by_task: set[Place]) -> bytes:
    """Returns a pickle of the values in `modules` that differ from those of a fresh interpreter."""
    changes = {}
    for place, value in _values(modules):
        if place in set_by_task or (digest := _digest(value)) == fresh.get(place):
            continue
        if digest is None:
            raise UsageError(f"{'.'.join(place)} has a value that cannot be sent to a worker. Set env.workers=0.")
        changes[place] = value
    return cloudpickle.dumps(changes)


@contextmanager
def _start_method(method: str) -> Iterator[None]:
    """A child is told its parent's start method, and would not know that of a process of joblib's."""
    previous = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method(method, force=True)
    try:
        yield
    finally:
        multiprocessing.set_start_method(previous, force=True)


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
