"""The state of a run as one file: a JSON tree whose arrays are safetensors."""

import json
import logging
import time
import zlib
from collections.abc import Mapping
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from prefrl.errors import TrainingError, UsageError
from prefrl.formats.flattening import checkpoint_from_4
from prefrl.formats.migration import (
    checkpoint_from_1,
    checkpoint_from_2,
    checkpoint_from_3,
    checkpoint_from_5,
    checkpoint_from_6,
)
from prefrl.formats.storage import check_format, replacing
from prefrl.formats.tree import from_arrays, to_arrays

logger = logging.getLogger(__name__)

_VERSION = 7
_MIGRATIONS = (
    checkpoint_from_1,
    checkpoint_from_2,
    checkpoint_from_3,
    checkpoint_from_4,
    checkpoint_from_5,
    checkpoint_from_6,
)
_SHARE_OF_TIME = 0.05
"""The largest share of a run's time that periodic checkpoints may take."""
_DAMAGE = (SafetensorError, json.JSONDecodeError, UnicodeDecodeError)


class Checkpoints:
    """Keeps the newest `keep` files in a run's `checkpoints/`."""

    def __init__(self, run_dir: Path, keep: int, seconds: float) -> None:
        self._folder, self._keep, self._seconds = run_dir / "checkpoints", keep, seconds
        self._next = 0.0

    def due(self) -> bool:
        return time.monotonic() >= self._next

    def files(self) -> list[Path]:
        """Returns the checkpoints, newest first."""
        return sorted(self._folder.glob("[0-9]" * 12 + ".safetensors"), reverse=True)

    def save(self, steps: int, state: Mapping[str, Any]) -> None:
        started, path, arrays = time.monotonic(), self._path(steps), to_arrays(state)
        header = {
            "prefrl": json.dumps({"format": "prefrl-checkpoint", "version": _VERSION, "crc32": _checksum(arrays)})
        }
        try:
            self._folder.mkdir(exist_ok=True)
            with replacing(path) as partial:
                safetensors.numpy.save_file(arrays, partial, header)
        except (OSError, SafetensorError, UsageError) as error:
            raise TrainingError(
                f"Cannot write the checkpoint {path}: {error}. The previous one and all labels are intact. "
                "Free some space, and run the same command to resume."
            ) from error
        for old in self.files()[self._keep :]:
            old.unlink()
        now = time.monotonic()
        self._next = now + (self._seconds and max(self._seconds, (now - started) / _SHARE_OF_TIME))

    def at(self, steps: int) -> dict[str, Any] | None:
        """Returns the checkpoint of this step, if it exists and is whole. No file is changed."""
        with suppress(FileNotFoundError, *_DAMAGE):
            return _read(self._path(steps))
        return None

    def _path(self, steps: int) -> Path:
        return self._folder / f"{steps:012d}.safetensors"

    def load(self) -> dict[str, Any] | None:
        """Returns the newest checkpoint that is whole. Damaged ones are set aside only once another has loaded."""
        damaged: list[Path] = []
        for path in self.files():
            try:
                state = _read(path)
            except _DAMAGE:
                damaged.append(path)
                continue
            for other in damaged:
                logger.warning("%s is cut off or damaged. Resuming from %s instead.", other, path.name)
                other.replace(other.with_name("damaged"))
            return state
        if damaged:
            raise UsageError(
                f"Every checkpoint in {self._folder} is cut off or damaged. Delete that folder to train "
                "from the start; the labels are kept and used."
            )
        return None


def _read(path: Path) -> dict[str, Any]:
    with safe_open(path, framework="numpy") as file:
        header = json.loads((file.metadata() or {}).get("prefrl", "null"))
        check_format(path, header, "checkpoint", _VERSION)
        names = file.keys()
        arrays = {name: np.array(file.get_tensor(name)) for name in names}
    if header.get("crc32") != _checksum(arrays):
        raise SafetensorError("The checksum differs.")
    return reduce(lambda state, step: step(state), _MIGRATIONS[header["version"] - 1 :], from_arrays(arrays))


def _checksum(arrays: Mapping[str, np.ndarray]) -> int:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, zlib.crc32(name.encode(), checksum))
    return checksum
