"""Moves columns into the rows of a packing, and results back out."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from prefrl.sequences.arrays import Array, full, is_array, is_tensor, join, like
from prefrl.sequences.packing import Packing
from prefrl.sequences.segments import position_ids, segment_ids

_BLOCK = 1 << 15
"""The number of elements that are gathered at a time, which keeps their index in the CPU's cache."""


def gather(packing: Packing, column: Sequence[Any] | Array) -> Array:
    """Returns a column in packed order, with no padding: (elements, ...).

    `column` is a list with one array per sequence, or one array of all sequences end to end.
    """
    expected = packing.input_lengths
    if is_array(column):
        if len(column) != expected.sum():
            raise ValueError(
                f"The column has {len(column)} elements, but the lengths add up to {expected.sum()}. "
                "Give a list of sequences, or all sequences end to end."
            )
        return _gather_flat(packing, column)

    if len(column) != expected.size:
        raise ValueError(f"The column has {len(column)} sequences, but {expected.size} were packed.")
    if not expected.size:
        return np.empty(0, np.int64)
    wrong = np.flatnonzero(np.fromiter(map(len, column), np.int64, expected.size) != expected)
    if wrong.size:
        place = wrong[0]
        raise ValueError(f"Sequence {place} has length {len(column[place])}, not {expected[place]}.")
    pieces = [column[index] for index in packing.indices.tolist()]
    for entry in np.flatnonzero(packing.seq_lengths != expected[packing.indices]).tolist():
        start = packing.starts[entry]
        pieces[entry] = pieces[entry][start : start + packing.seq_lengths[entry]]
    return join(pieces)


def collate(packing: Packing, columns: Mapping[str, Any], pad: float | Mapping[str, float] = 0) -> dict[str, Array]:
    """Returns each column (see `gather`) as (rows, width, ...), where width is that of the fullest row.

    `pad` is one value, or one per column name. Two columns are added: `position_ids` (0 on
    padding), and `segment_ids`, which index `packing.indices` (-1 on padding).
    """
    for name in ("position_ids", "segment_ids"):
        if name in columns:
            raise ValueError(f"collate computes {name!r} itself. Leave that column out.")
    occupied = _occupied(packing)

    def spread(flat: Array, value: float) -> Array:
        rows = full((occupied.size, *flat.shape[1:]), value, flat)
        rows[like(np.flatnonzero(occupied), flat)] = flat
        return rows.reshape(*occupied.shape, *flat.shape[1:])

    result = {}
    for name, column in columns.items():
        try:
            flat = gather(packing, column)
        except ValueError as error:
            raise ValueError(f"Column {name!r}: {error}") from None
        result[name] = spread(flat, pad.get(name, 0) if isinstance(pad, Mapping) else pad)
    model = next(iter(result.values()), None)
    result["position_ids"] = like(spread(position_ids(packing.seq_lengths), 0), model)
    result["segment_ids"] = like(spread(segment_ids(packing.seq_lengths), -1), model)
    return result


def unpack(packing: Packing, rows: Array) -> list[Array]:
    """Undoes `collate`: (rows, width, ...) to one array per sequence, in input order.

    Split sequences are joined again. Gradients flow through.
    """
    occupied = _occupied(packing)
    if tuple(rows.shape[:2]) != occupied.shape:
        raise ValueError(f"Expected a shape that begins with {occupied.shape}, not {tuple(rows.shape)}.")
    if not packing.indices.size:
        return []
    kept = np.bincount(packing.indices, packing.seq_lengths).astype(np.int64)
    begins = (np.cumsum(kept) - kept)[packing.indices] + packing.starts
    places = np.empty(kept.sum(), np.int64)
    places[_ranges(begins, packing.seq_lengths)] = np.flatnonzero(occupied)
    flat = rows.reshape(occupied.size, *rows.shape[2:])[like(places, rows)]
    return list(flat.split(kept.tolist())) if is_tensor(flat) else np.split(flat, np.cumsum(kept)[:-1])


def _occupied(packing: Packing) -> np.ndarray:
    """Returns (rows, width) flags that are false on padding."""
    filled = np.diff(np.concatenate([[0], np.cumsum(packing.seq_lengths)])[packing.row_offsets])
    return np.arange(filled.max(initial=0)) < filled[:, None]


def _ranges(begins: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Returns `range(begin, begin + length)` for each pair, end to end."""
    index = np.repeat(begins - (np.cumsum(lengths) - lengths), lengths)
    index += np.arange(index.size)
    return index


def _gather_flat(packing: Packing, flat: Array) -> Array:
    lengths = packing.seq_lengths
    begins = (np.cumsum(packing.input_lengths) - packing.input_lengths)[packing.indices] + packing.starts
    if is_tensor(flat):
        return flat[like(_ranges(begins, lengths), flat)]
    result = np.empty((lengths.sum(), *flat.shape[1:]), flat.dtype)
    step = max(1, _BLOCK * lengths.size // max(1, len(result)))
    done = 0
    for entry in range(0, lengths.size, step):
        index = _ranges(begins[entry : entry + step], lengths[entry : entry + step])
        # The default mode buffers the output; the indices are in range by construction.
        np.take(flat, index, axis=0, out=result[done : done + index.size], mode="clip")
        done += index.size
    return result
