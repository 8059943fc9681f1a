"""The few operations that NumPy and torch spell differently, of which `join` is the package's only concatenation."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy array or a torch tensor. Naming the tensor type would import torch."""


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_tensor(value)


def like(values: np.ndarray, model: Array) -> Array:
    """Returns `values` in the library, and on the device, of `model`."""
    return sys.modules["torch"].as_tensor(values, device=model.device) if is_tensor(model) else values


def full(shape: tuple[int, ...], value: float, model: Array) -> Array:
    return model.new_full(shape, value) if is_tensor(model) else np.full(shape, value, model.dtype)


def as_lengths(lengths: Array) -> np.ndarray:
    """Returns checked lengths as a flat int64 array."""
    result = np.asarray(lengths.cpu() if is_tensor(lengths) else lengths)
    if result.ndim != 1:
        raise ValueError(f"Lengths must be a flat list, not of shape {result.shape}.")
    if result.size and result.dtype.kind not in "iu":
        raise ValueError(f"Lengths must be integers, not {result.dtype}.")
    if result.size and result.min() < 0:
        raise ValueError(f"Sequence {result.argmin()} has the negative length {result.min()}.")
    return result.astype(np.int64, copy=False)


def join(pieces: Sequence[Any], *, out: np.ndarray | None = None) -> Any:
    """Concatenates arrays, or dicts of them key by key, into new memory, in one pass.

    NumPy pieces may be joined into `out` instead.
    """
    if len(pieces) == 0:
        raise ValueError("There is nothing to join.")
    first = pieces[0]
    if isinstance(first, Mapping):
        for place, piece in enumerate(pieces):
            if piece.keys() != first.keys():
                raise ValueError(f"Piece {place} has the columns {list(piece)}, piece 0 {list(first)}.")
        return {key: join([piece[key] for piece in pieces]) for key in first}
    if is_tensor(first):
        return sys.modules["torch"].cat(list(pieces))
    if not isinstance(first, np.ndarray):
        # NumPy takes an empty list for floats, which would spread to token ids.
        pieces = [piece for piece in pieces if len(piece)] or pieces
    return np.concatenate(pieces, out=out)
