"""The one concatenation under turns, rollout pieces and shards."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from prefrl.sequences.arrays import is_tensor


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
