"""Keeps two live runs out of one directory.

The system's file lock ends with its process, and is enough on one host. Some shared file systems
do not carry it to other hosts, so the owner also keeps rewriting a small file. A newcomer watches
that file rather than its date, as the clocks of two hosts may differ.
"""

import errno
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from prefrl.errors import TransientError

_BEAT_SECONDS = 3.0
"""The seconds between two rewrites of the owner's file."""
_BEATS_TO_WAIT = 5
"""The number of such intervals for which a newcomer watches that file."""
_SIGNATURE_BYTES = 320
"""The size of that file, which never changes."""


@contextmanager
def locked(directory: Path, advice: str = "Wait for it, or choose another run_dir.") -> Iterator[None]:
    owner, host = directory / "owner", socket.gethostname()
    with (directory / "lock").open("a") as file:
        held = _try_lock(file)
        seen = _read(owner)
        if held is False or (seen and not (held and seen[0] == host) and _changes(owner, seen)):
            who = f" (process {seen[1]} on {seen[0]})" if len(seen) > 1 else ""
            raise TransientError(f"Another run is using {directory}{who}. {advice}")
        stop = threading.Event()

        def sign() -> None:
            # In place, so that it is never empty and needs no new space on the disk.
            with suppress(OSError), open(os.open(owner, os.O_WRONLY | os.O_CREAT, 0o666), "w") as out:
                out.write(f"{host} {os.getpid()} {uuid.uuid4().hex}".ljust(_SIGNATURE_BYTES))

        def beat() -> None:
            while not stop.wait(_BEAT_SECONDS):
                sign()

        sign()
        thread = threading.Thread(target=beat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
            owner.unlink(missing_ok=True)


def foreign_lock_files(directory: Path) -> list[Path]:
    """Returns the files that have the names of the lock's own, but that no run wrote."""
    lock, owner = directory / "lock", directory / "owner"
    foreign = {lock: lock.is_dir(), owner: owner.exists() and owner.stat().st_size not in (0, _SIGNATURE_BYTES)}
    return [path for path in foreign if foreign[path]]


def _try_lock(file: IO[str]) -> bool | None:
    """Returns whether the lock was taken, or None where the system has no such locks."""
    try:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (ImportError, OSError) as error:
        return False if getattr(error, "errno", None) in (errno.EAGAIN, errno.EACCES) else None
    return True


def _changes(owner: Path, seen: list[str]) -> bool:
    for _ in range(10 * _BEATS_TO_WAIT):
        time.sleep(_BEAT_SECONDS / 10)
        if (now := _read(owner)) != seen:
            return bool(now)  # An owner that finished meanwhile has removed it.
    return False


def _read(owner: Path) -> list[str]:
    with suppress(OSError):
        return owner.read_text().split()
    return []
