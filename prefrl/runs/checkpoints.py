"""The state of a run as one file: a JSON tree whose arrays are safetensors."""

import json
import logging
import time
import zlib
from collections import deque
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from safetensors import SafetensorError, safe_open

from prefrl import codec
from prefrl.core import Fragment, Query, Trajectory
from prefrl.errors import TrainingError, UsageError
from prefrl.storage import check_format, replacing

logger = logging.getLogger(__name__)

_VERSION = 1
_SHARE_OF_TIME = 0.05
_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "deque": deque}
_RECORDS: dict[str, Any] = {"Fragment": Fragment, "Query": Query}


class Checkpoints:
    """The newest `keep` files in a run's `checkpoints/`."""

    def __init__(self, run_dir: Path, keep: int, seconds: float) -> None:
        self._folder, self._keep, self._seconds = run_dir / "checkpoints", keep, seconds
        self._next = 0.0

    def due(self) -> bool:
        return time.monotonic() >= self._next

    def files(self) -> list[Path]:
        """Newest first."""
        return sorted(self._folder.glob("[0-9]*.safetensors"), reverse=True)

    def save(self, steps: int, state: Mapping[str, Any]) -> None:
        started, path, arrays = time.monotonic(), self._folder / f"{steps:012d}.safetensors", dict[str, np.ndarray]()
        arrays["tree"] = np.frombuffer(json.dumps(_flatten(state, arrays)).encode(), np.uint8)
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

    def load(self) -> dict[str, Any] | None:
        """The newest that is whole. Damaged ones are set aside only once another has loaded."""
        damaged: list[Path] = []
        for path in self.files():
            try:
                state = _read(path)
            except (SafetensorError, json.JSONDecodeError, UnicodeDecodeError):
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
    return _rebuild(json.loads(arrays["tree"].tobytes()), arrays)


def _checksum(arrays: Mapping[str, np.ndarray]) -> int:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, zlib.crc32(name.encode(), checksum))
    return checksum


def _flatten(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """A JSON scalar, or [kind, content]. Arrays go into `arrays`."""
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Mapping):
        return ["dict", [[_flatten(key, arrays), _flatten(item, arrays)] for key, item in value.items()]]
    if kind := next((name for name, base in _SEQUENCES.items() if isinstance(value, base)), None):
        return [kind, [_flatten(item, arrays) for item in value]]
    if isinstance(value, Fragment | Query):
        return [type(value).__name__, [_flatten(getattr(value, x.name), arrays) for x in fields(value) if x.compare]]
    if isinstance(value, Trajectory):
        return ["Trajectory", _flatten([Fragment.copy_of(value), value.episode, value.start], arrays)]
    if isinstance(value, bytes):
        return ["bytes", _flatten(np.frombuffer(value, np.uint8), arrays)]
    if isinstance(value, torch.Tensor):
        return ["tensor", _flatten(value.numpy(force=True), arrays)]
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        arrays[str(len(arrays))] = np.require(value, requirements="C")
        return ["array", str(len(arrays) - 1)]
    raise UsageError(f"A state_dict may hold numbers, strings, bytes, arrays and containers, not {type(value)}.")


def _rebuild(node: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    if not isinstance(node, list):
        return node
    kind, content = node
    match kind:
        case "dict":
            return {_rebuild(key, arrays): _rebuild(item, arrays) for key, item in content}
        case "array":
            return arrays[content]
        case "bytes":
            return _rebuild(content, arrays).tobytes()
        case "tensor":
            return torch.from_numpy(_rebuild(content, arrays))
        case "Trajectory":
            fragment, episode, start = _rebuild(content, arrays)
            privileged = codec.decode(fragment.privileged) if fragment.privileged else {}
            return replace(fragment.open(), privileged=privileged, episode=episode, start=start)
    items = [_rebuild(item, arrays) for item in content]
    return _RECORDS[kind](*items) if kind in _RECORDS else _SEQUENCES[kind](items)
