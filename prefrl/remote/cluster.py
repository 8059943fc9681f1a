"""Joins a Ray cluster, or starts one that keeps to this machine."""

import logging
import os
import signal
import site
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from unittest.mock import patch

import ray

from prefrl.errors import TransientError, UsageError

_MAX_TMPDIR = 20
"""Under a longer one, such as Slurm sets, the paths of Ray's sockets would pass the system's limit of 107 bytes."""


@contextmanager
def confined(folder: Path) -> Iterator[None]:
    """Makes the Ray processes that start in this block listen on loopback only, and contact nothing outside."""
    # Without this file in its home, Ray asks cloud metadata addresses, even with usage reporting off.
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    variables = {
        "HOME": str(folder),
        "RAY_TMPDIR": str(folder),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_worker_niceness": "0",  # By default the workers give way to any other busy process, and the run with them.
        # On any system, Ray otherwise swaps the loopback address for a public one.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    with patch.dict(os.environ, variables), patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False):
        yield


@cache
def _home() -> tempfile.TemporaryDirectory[str]:
    """Returns the one home of this process. Ray remembers the token there, which the next job of a sweep needs."""
    folder = "/tmp" if len(os.fsencode(tempfile.gettempdir())) > _MAX_TMPDIR and os.name == "posix" else None
    return tempfile.TemporaryDirectory(prefix="ray", dir=folder, ignore_cleanup_errors=True)


@contextmanager
def connected(address: str | None, cpus: int) -> Iterator[None]:
    """Connects to Ray for the block. A Ray that the caller has already joined is used, and left running."""
    if ray.is_initialized():
        yield
        return
    on_term = signal.getsignal(signal.SIGTERM)
    with ExitStack() as stack:
        if address:
            try:
                ray.init(address, logging_level=logging.ERROR)
            except (ConnectionError, ValueError) as error:
                kind = TransientError if isinstance(error, ConnectionError) else UsageError
                raise kind(f"Cannot reach Ray at rollouts.address={address}: {error}") from None
        else:
            with confined(Path(_home().name)):
                ray.init(
                    "local",
                    num_cpus=cpus,
                    num_gpus=0,
                    include_dashboard=False,
                    logging_level=logging.ERROR,
                    _node_ip_address="127.0.0.1",
                )
        stack.callback(ray.shutdown)
        if on_term is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_term)  # Ray's own handler takes minutes to drain the node.
        yield
