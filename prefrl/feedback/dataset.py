"""The window of comparisons that the reward model trains on."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

from prefrl.core import Comparison, Fragment, Query
from prefrl.errors import UsageError


class Dataset:
    """The newest comparisons that fit both limits. Skipped ones and true rewards never enter."""

    def __init__(self, max_pairs: int, max_bytes: int) -> None:
        self.max_pairs = max_pairs
        self.max_bytes = max_bytes
        self.nbytes = 0
        """The size of the compressed fragments. One that serves several answers is held, and counted, once."""
        self.added = 0
        self.evicted = 0
        self._comparisons: deque[Comparison] = deque()
        self._fragments: dict[bytes, Fragment] = {}
        self._uses: Counter[bytes] = Counter()

    def __len__(self) -> int:
        return len(self._comparisons)

    def __getitem__(self, index: int) -> Comparison:
        return self._comparisons[index]

    def __iter__(self) -> Iterator[Comparison]:
        return iter(self._comparisons)

    def extend(self, comparisons: Iterable[Comparison]) -> None:
        for comparison in comparisons:
            if comparison.marks is None:
                continue
            query = comparison.query
            if (size := sum(len(x.public) for x in query.fragments)) > self.max_bytes:
                raise UsageError(
                    f"The fragments of one query take {size:,} bytes compressed, more than dataset.max_bytes="
                    f"{self.max_bytes}. Raise that, or lower fragment_length."
                )
            self._comparisons.append(replace(comparison, query=Query.of(map(self._hold, query.fragments), query.id)))
            self.added += 1
            while len(self._comparisons) > self.max_pairs or self.nbytes > self.max_bytes:
                self._release(self._comparisons.popleft())
                self.evicted += 1

    def remove(self, query_id: str) -> None:
        for comparison in [c for c in self._comparisons if c.query.id == query_id]:
            self._comparisons.remove(comparison)
            self._release(comparison)

    def _hold(self, fragment: Fragment) -> Fragment:
        if fragment.public not in self._fragments:
            self._fragments[fragment.public] = Fragment(fragment.steps, fragment.public)
            self.nbytes += len(fragment.public)
        self._uses[fragment.public] += 1
        return self._fragments[fragment.public]

    def _release(self, comparison: Comparison) -> None:
        for public in (fragment.public for fragment in comparison.query.fragments):
            self._uses[public] -= 1
            if not self._uses[public]:
                del self._uses[public], self._fragments[public]
                self.nbytes -= len(public)
