"""A batch that is still spread over futures."""

import copy
import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from itertools import accumulate, pairwise
from operator import methodcaller
from typing import Any

import numpy as np

from prefrl.sequences.arrays import as_lengths, join


class Shards:
    """A lazy batch. Each future yields a shard: an array, or a dict of equally long columns.

    `fetch` turns one future into its shard (`ray.get`, say); by default it calls `result()`.
    With `sizes`, the rows of each shard, chunks differ by at most a row. Without, each shard
    counts as an equal part of the whole.
    """

    def __init__(
        self,
        futures: Iterable[Any],
        fetch: Callable[[Any], Any] = methodcaller("result"),
        sizes: Iterable[int] | None = None,
    ) -> None:
        self._futures = tuple(futures)
        self._fetch = fetch
        self._sizes = None if sizes is None else tuple(as_lengths(list(sizes)).tolist())
        if self._sizes is not None and len(self._sizes) != len(self._futures):
            raise ValueError(f"There are {len(self._futures)} futures but {len(self._sizes)} sizes.")
        widths = self._sizes if self._sizes and any(self._sizes) else (1,) * len(self._futures)
        self._edges = tuple(accumulate(widths, initial=0))
        self._start, self._stop = Fraction(0), Fraction(self._edges[-1])

    def chunk(self, n: int) -> list["Shards"]:
        """Returns exactly `n` consecutive parts, some of them empty if rows are few. It fetches nothing."""
        if not isinstance(n, int | np.integer) or n < 1:
            raise ValueError(f"The number of chunks must be a positive integer, not {n!r}.")
        step = (self._stop - self._start) / int(n)
        return [self._part(*span) for span in pairwise(self._start + step * i for i in range(n + 1))]

    def get(self) -> Any:
        """Returns the rows of this part, in new memory. It fetches only the futures that it overlaps."""
        if not self._futures:
            return np.empty(0)
        places = [p for p in self._overlap(self._start, self._stop) if self._edges[p] < self._edges[p + 1]]
        if self._sizes and any(self._sizes):
            # Less than a row of a shard is none of it. An empty part still needs one shard's columns.
            low, high = math.floor(self._start), math.floor(self._stop)
            places = [p for p in places if max(low, self._edges[p]) < min(high, self._edges[p + 1])] or [places[0]]
        return join([self._rows_of(place) for place in places])

    def _overlap(self, start: Fraction, stop: Fraction) -> range:
        return range(bisect_right(self._edges, start) - 1, bisect_left(self._edges, stop))

    def _part(self, start: Fraction, stop: Fraction) -> "Shards":
        """Returns a part that holds only the futures it needs, so that a worker that gets it pins no others."""
        part = copy.copy(self)
        if self._futures:
            overlap = self._overlap(start, stop)
            part._futures = self._futures[overlap.start : overlap.stop]
            part._sizes = self._sizes and self._sizes[overlap.start : overlap.stop]
            part._edges = self._edges[overlap.start : overlap.stop + 1]
            part._start, part._stop = start, stop
        return part

    def _rows_of(self, place: int) -> Any:
        shard = self._fetch(self._futures[place])
        lengths = {k: len(v) for k, v in shard.items()} if isinstance(shard, Mapping) else {"": len(shard)}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"The columns of a shard must be equally long, not {lengths}.")
        rows = max(lengths.values(), default=0)
        if self._sizes is not None and rows != self._sizes[place]:
            raise ValueError(f"A shard has {rows} rows, but its size was given as {self._sizes[place]}.")
        left, right = self._edges[place : place + 2]
        # One rule for both ends, in exact arithmetic: neighbouring chunks then agree on their boundary.
        kept = slice(*(max(0, (end - left) * rows // (right - left)) for end in (self._start, self._stop)))
        return {k: v[kept] for k, v in shard.items()} if isinstance(shard, Mapping) else shard[kept]
