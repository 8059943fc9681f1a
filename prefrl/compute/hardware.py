"""What this process may use: CPUs, a device, a precision."""

import ctypes
import logging
import math
import os
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from prefrl.errors import UsageError

logger = logging.getLogger(__name__)

_DRIVER = Path("/proc/driver/nvidia/version")
_LEAST_DRIVER = {"12": 525, "13": 580}
"""The oldest NVIDIA driver that each major version of CUDA works with."""


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bfloat16: bool = False
    """Whether image layers and language models learn in bfloat16. They act and score in float32 regardless."""


CPU = Hardware(torch.device("cpu"))


def choose_hardware(device: str, precision: str) -> Hardware:
    if device == "auto":
        device = _automatic()
    chosen = torch.device(device)
    cuda = chosen.type == "cuda"
    if cuda and not torch.cuda.is_available():
        raise UsageError(f"device={device}, but {_why_no_cuda()}. Use device=cpu to train without a GPU.")
    if cuda and (chosen.index or 0) >= torch.cuda.device_count():
        raise UsageError(f"device={device}, but only {torch.cuda.device_count()} GPUs are visible.")
    native = torch.cuda.get_device_capability(chosen)[0] >= 8 if cuda else _cpu_has_bfloat16()
    if precision == "bfloat16" and not native:
        raise UsageError(
            f"precision=bfloat16, but this {chosen.type} would emulate it, many times slower than float32. "
            "Use precision=auto."
        )
    return Hardware(chosen, native and precision != "float32")


def _automatic() -> str:
    required = os.environ.get("PREFRL_REQUIRE_CUDA") == "1" or os.environ.get("PREFRL_IMAGE", "").startswith("cuda")
    if required or torch.cuda.is_available():
        return "cuda"
    if _DRIVER.exists() and os.environ.get("CUDA_VISIBLE_DEVICES") != "":
        logger.warning("This machine has an NVIDIA driver, but %s. The CPU is used.", _why_no_cuda())
    return "cpu"


def driver_version() -> str | None:
    return next((word for word in _read(_DRIVER) if re.fullmatch(r"\d+(\.\d+)+", word)), None)


def _why_no_cuda() -> str:
    if not torch.version.cuda:
        return f"torch {torch.__version__} has no CUDA"
    driver, least = driver_version(), _LEAST_DRIVER.get(torch.version.cuda.partition(".")[0], 0)
    if driver and int(driver.partition(".")[0]) < least:
        return (
            f"the driver {driver} is too old for CUDA {torch.version.cuda}, which needs {least}. "
            "Update it, or take a torch or an image for an older CUDA (FLAVOUR=cuda12)"
        )
    return "no GPU is visible"


def available_cpus(cgroup: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """Returns the CPUs that affinity and every enclosing cgroup quota leave us."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    quotas = [_read(cgroup / "cpu/cpu.cfs_quota_us") + _read(cgroup / "cpu/cpu.cfs_period_us")]
    group = Path(next((word[4:] for word in _read(membership) if word.startswith("0::/")), ""))
    quotas += [_read(cgroup / folder / "cpu.max") for folder in (group, *group.parents)]
    limits += [math.ceil(int(q[0]) / int(q[1])) for q in quotas if len(q) == 2 and q[0].isdigit()]
    return max(1, min(limits))


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    previous = torch.get_num_threads()
    if count == previous:  # Setting it empties the cache of compiled convolutions.
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(previous)


@contextmanager
def tuned_for(heavy: bool, threads: int | None, cpus: int | None = None) -> Iterator[int]:
    """Sets and yields torch's number of threads. Only `heavy` work, on images or text, gains from more than one."""
    keep_freed_memory()
    threads = threads or ((cpus or available_cpus()) if heavy else 1)
    with torch_threads(threads):
        yield threads


def keep_freed_memory() -> None:
    """Lets glibc reuse the memory of one batch for the next.

    By default it hands that memory back each time, and the page faults can cost as much as the
    arithmetic. The setting lasts for the life of the process.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
        ctypes.CDLL(None).mallopt(trim_threshold, 256 << 20)


@contextmanager
def patient_threads() -> Iterator[None]:
    """Threads that start in this block do not interrupt a running one when they wake. Only Linux offers that."""
    with ExitStack() as stack:
        if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
            with suppress(OSError):  # Some sandboxes have no other policy.
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                stack.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield


def _cpu_has_bfloat16() -> bool:
    return not {"avx512_bf16", "amx_bf16", "bf16"}.isdisjoint(_read(Path("/proc/cpuinfo")))


def _read(path: Path) -> list[str]:
    with suppress(OSError):
        return path.read_text().split()
    return []
