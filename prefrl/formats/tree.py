"""Any state as named arrays, without pickle: a JSON tree that refers to the other arrays."""

import json
from collections import deque
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np
import torch

from prefrl.core import Fragment, Query, Trajectory
from prefrl.errors import UsageError

_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "deque": deque}
_RECORDS: dict[str, Any] = {"Fragment": Fragment, "Query": Query}


def to_arrays(state: Any) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    arrays["tree"] = np.frombuffer(json.dumps(_flatten(state, arrays)).encode(), np.uint8)
    return arrays


def from_arrays(arrays: Mapping[str, np.ndarray]) -> Any:
    return _rebuild(json.loads(arrays["tree"].tobytes()), arrays)


def _flatten(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Returns a JSON scalar, or [kind, content]. Arrays go into `arrays`."""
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
        return [
            "Trajectory",
            _flatten([Fragment.copy_of(value), value.episode, value.start, *[True] * value.void], arrays),
        ]
    if isinstance(value, bytes):
        return ["bytes", _flatten(np.frombuffer(value, np.uint8), arrays)]
    if isinstance(value, torch.Tensor):
        wide = value.float() if value.dtype == torch.bfloat16 else value  # NumPy has no bfloat16.
        return ["tensor", _flatten(wide.numpy(force=True), arrays)]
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
            fragment, episode, start, *void = _rebuild(content, arrays)
            return replace(fragment.whole(), episode=episode, start=start, void=bool(void))
    items = [_rebuild(item, arrays) for item in content]
    return _RECORDS[kind](*items) if kind in _RECORDS else _SEQUENCES[kind](items)
