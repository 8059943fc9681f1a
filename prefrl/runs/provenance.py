"""What a result was made with."""

import ctypes
import json
import platform
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import psutil

_PACKAGES = (
    "prefrl",
    "torch",
    "numpy",
    "gymnasium",
    "stable-baselines3",
    "ale-py",
    "seals",
    "mujoco",
    "hydra-core",
    "transformers",
)


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def commit() -> str | None:
    """Returns the commit of prefrl's checkout, or the one that pip installed from. A wheel has none."""
    root = Path(__file__).resolve().parents[2]
    with suppress(OSError, subprocess.CalledProcessError, metadata.PackageNotFoundError):
        if (root / ".git").exists() and (root / "configs").is_dir():
            command = [
                "git",
                "-C",
                str(root),
                "describe",
                "--always",
                "--dirty",
                "--abbrev=40",
                "--exclude=*",
            ]
            return subprocess.run(command, capture_output=True, check=True, text=True).stdout.strip()
        origin = json.loads(metadata.distribution("prefrl").read_text("direct_url.json") or "{}")
        return origin.get("vcs_info", {}).get("commit_id")
    return None


def forget_peak() -> None:
    """Frees what an earlier job in this process has left, and has Linux measure the peak memory from now on."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def peak_rss() -> int:
    """Returns the peak memory in bytes or, where the system keeps no peak, the present size."""
    with suppress(OSError, IndexError):
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    memory = psutil.Process().memory_info()
    return getattr(memory, "peak_wset", memory.rss)
