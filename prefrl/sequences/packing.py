"""Packs sequences into rows by first-fit decreasing, which needs only their lengths."""

import heapq
from dataclasses import dataclass
from typing import Literal

import numpy as np

from prefrl.sequences.arrays import Array, as_lengths


@dataclass(frozen=True, eq=False)
class Packing:
    """Which sequence goes where. Row `r` holds entries `row_offsets[r]:row_offsets[r + 1]`."""

    indices: np.ndarray
    """The place of each entry in the input, row by row. A split sequence has several entries."""
    seq_lengths: np.ndarray
    """The length of each entry."""
    row_offsets: np.ndarray
    starts: np.ndarray
    """The place at which each entry begins within its sequence. It is zero unless that was split."""
    input_lengths: np.ndarray
    """The lengths as given, in input order."""
    overflowed: int
    """How many sequences were truncated or split."""
    dropped: int
    """How many elements truncation removed."""

    def __len__(self) -> int:
        """Returns the number of rows."""
        return len(self.row_offsets) - 1


def pack(lengths: Array, max_length: int, overflow: Literal["error", "truncate", "split"] = "error") -> Packing:
    """Assigns sequences to rows of at most `max_length` elements, in O(n log n).

    The longest goes first, each into the first row with room; equal lengths keep their input
    order. A sequence longer than a row is an error, unless `overflow` says to keep its beginning
    (`truncate`) or to cut it into row-sized entries (`split`).
    """
    lengths = as_lengths(lengths).copy()
    if not isinstance(max_length, int | np.integer) or max_length < 1:
        raise ValueError(f"max_length must be a positive integer, not {max_length!r}.")
    if overflow not in ("error", "truncate", "split"):
        raise ValueError(f"overflow must be 'error', 'truncate' or 'split', not {overflow!r}.")
    max_length = int(max_length)
    too_long = np.flatnonzero(lengths > max_length)
    if overflow == "error" and too_long.size:
        raise ValueError(
            f"Sequence {too_long[0]} has length {lengths[too_long[0]]}, over the limit of {max_length} "
            f"({too_long.size} of {lengths.size} are). Raise max_length, or pass overflow='truncate' "
            "or 'split'."
        )

    if overflow == "split":
        pieces = np.maximum(1, -(-lengths // max_length))
        sources = np.repeat(np.arange(lengths.size), pieces)
        starts = (np.arange(sources.size) - (np.cumsum(pieces) - pieces)[sources]) * max_length
        sizes = np.minimum(lengths[sources] - starts, max_length)
    else:
        sizes = np.minimum(lengths, max_length)

    # A narrow type gets NumPy's radix sort.
    by_size = np.argsort((max_length - sizes).astype(np.min_scalar_type(max_length)), kind="stable")
    descending = sizes[by_size]
    rows = _first_fit(descending, max_length)
    by_row = np.argsort(rows, kind="stable")
    order = by_size[by_row]
    return Packing(
        indices=sources[order] if overflow == "split" else order,
        seq_lengths=descending[by_row],
        row_offsets=np.concatenate([[0], np.cumsum(np.bincount(rows))]),
        starts=starts[order] if overflow == "split" else np.zeros_like(order),
        input_lengths=lengths,
        overflowed=too_long.size,
        dropped=int(lengths.sum() - sizes.sum()),
    )


def _first_fit(descending: np.ndarray, max_length: int) -> np.ndarray:
    """Returns the row of each size.

    Neighbouring rows with the same room are handled as one block, and equal sizes as one batch,
    so the Python loop depends on the number of distinct sizes rather than of sequences.
    """
    fitting = [(0, descending.size, max_length)]  # a heap of (first row, rows, room)
    tight: list[tuple[int, int, int]] = []  # a heap of (-room, first row, rows)
    placed: list[tuple[int, int, int]] = []  # (first row, rows, sequences in each)
    edges = np.flatnonzero(np.diff(descending, prepend=-1, append=-1))
    for size, count in zip(descending[edges[:-1]].tolist(), np.diff(edges).tolist(), strict=True):
        if size == 0:
            placed.append((0, 1, count))
            break
        while tight and -tight[0][0] >= size:
            negative_room, first, rows = heapq.heappop(tight)
            heapq.heappush(fitting, (first, rows, -negative_room))
        while count:
            first, rows, room = heapq.heappop(fitting)
            if room < size:
                heapq.heappush(tight, (-room, first, rows))
                continue
            each = min(room // size, count)
            used = min(rows, count // each)
            placed.append((first, used, each))
            count -= used * each
            heapq.heappush(fitting, (first, used, room - each * size))
            if used < rows:
                heapq.heappush(fitting, (first + used, rows - used, room))
    firsts, widths, per_row = np.array(placed, np.int64).reshape(-1, 3).T
    touched = np.repeat(firsts - (np.cumsum(widths) - widths), widths) + np.arange(widths.sum())
    return np.repeat(touched, np.repeat(per_row, widths))
