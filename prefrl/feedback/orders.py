"""What answers of any kind say about which of two fragments is better. Accuracies and exports are built on that."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import combinations, groupby
from typing import NamedTuple

from prefrl.core import Comparison, Fragment, Marks, Query, is_share

_SITTING_ANSWERS = 24
"""A sitting has about this many answers of one author, or more if there would otherwise be too many sittings."""
_MOST_SITTINGS = 12
"""The most sittings into which one author's answers are divided."""


class Side(NamedTuple):
    answer: Comparison
    place: int

    @property
    def fragment(self) -> Fragment:
        return self.answer.query.fragments[self.place]


def sides_of(answers: Iterable[Comparison], reach: int | None = 1) -> Iterator[tuple[Side, Side, float]]:
    """Yields each pair that the answers imply, with its `p_first`. A skip implies none.

    An answer about a single fragment is set beside the `reach` answers of its kind and author that came before it, or
    beside all of them if `reach` is None.
    """
    earlier: dict[object, deque[tuple[Side, float]]] = defaultdict(lambda: deque(maxlen=reach))
    for answer in answers:
        marked = [(Side(answer, place), mark) for place, mark in enumerate(answer.marks or ())]
        if is_share(answer.marks or ()):
            yield marked[0][0], marked[1][0], marked[0][1]
            continue
        others = earlier[answer.kind, answer.authors] if len(marked) == 1 else deque()
        for (first, high), (second, low) in (*combinations(marked, 2), *((x, *marked) for x in others)):
            yield first, second, (1 + (high > low) - (high < low)) / 2
        others.extend(marked)


def implied_pairs(answers: Iterable[Comparison], reach: int | None = 1) -> list[Comparison]:
    """Returns those pairs as comparisons. Each has the id of the answer that it comes from, or of the later one."""
    return [Comparison(Query(a.fragment, b.fragment, b.answer.query.id), p) for a, b, p in sides_of(answers, reach)]


def count_decided(answers: Iterable[Comparison]) -> int:
    """Returns how many of the answers prefer some fragment to another."""
    return len({second.answer.query.id for _, second, p_first in sides_of(answers) if p_first != 0.5})


def count_independent(answers: Iterable[Comparison]) -> int:
    """Returns how many implied pairs with a winner are independent evidence. A ranking of n clips has n - 1 at most."""
    return sum(p_first != 0.5 and second.place - first.place <= 1 for first, second, p_first in sides_of(answers))


def sittings_of(answers: Iterable[Comparison]) -> dict[str, tuple[Hashable, int]]:
    """Returns each answer's author and sitting by its query's id. The answers must come oldest first."""
    by_author = defaultdict(list)
    for answer in answers:
        by_author[answer.kind, answer.authors].append(answer.query.id)
    return {
        query_id: (author, place * min(max(len(ids) // _SITTING_ANSWERS, 1), _MOST_SITTINGS) // len(ids))
        for author, ids in by_author.items()
        for place, query_id in enumerate(ids)
    }


def order_of(marks: Marks, names: Sequence[str]) -> str:
    """Returns the names from the best fragment to the worst, as in B>A=C."""
    places = sorted(range(len(marks)), key=lambda place: -marks[place])
    return ">".join("=".join(names[place] for place in tied) for _, tied in groupby(places, marks.__getitem__))
