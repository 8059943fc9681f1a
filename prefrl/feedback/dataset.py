"""The window of comparisons that the reward model trains on."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

from prefrl.core import Comparison, Query
from prefrl.errors import UsageError


class Dataset:
    """The newest comparisons that fit both limits. Skipped ones and true rewards never enter."""

    def __init__(self, max_pairs: int, max_bytes: int) -> None:
        self.max_pairs = max_pairs
        self.max_bytes = max_bytes
        self.nbytes = 0
        """The size of the compressed fragments."""
        self.added = 0
        self.evicted = 0
        self._comparisons: deque[Comparison] = deque()

    def __len__(self) -> int:
        return len(self._comparisons)

    def __getitem__(self, index: int) -> Comparison:
        return self._comparisons[index]

    def __iter__(self) -> Iterator[Comparison]:
        return iter(self._comparisons)

    def extend(self, comparisons: Iterable[Comparison]) -> None:
        for comparison in comparisons:
            if comparison.p_first is None:
                continue
            query = comparison.query
            size = _size(query)
            if size > self.max_bytes:
                raise UsageError(
                    f"One pair of fragments takes {size:,} bytes compressed, more than dataset.max_bytes="
                    f"{self.max_bytes}. Raise that, or lower fragment_length."
                )
            while len(self) >= self.max_pairs or self.nbytes + size > self.max_bytes:
                self.nbytes -= _size(self._comparisons.popleft().query)
                self.evicted += 1
            first, second = (replace(side, privileged=None, render_states=None) for side in (query.first, query.second))
            self._comparisons.append(Comparison(Query(first, second, query.id), comparison.p_first))
            self.nbytes += size
            self.added += 1

    def remove(self, query_id: str) -> None:
        for comparison in [c for c in self._comparisons if c.query.id == query_id]:
            self._comparisons.remove(comparison)
            self.nbytes -= _size(comparison.query)


def _size(query: Query) -> int:
    return len(query.first.public) + len(query.second.public)
