"""Turns the pairs that a selector has chosen into the queries that the run asks."""

import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, islice, pairwise
from typing import Any, Protocol, runtime_checkable

import numpy as np

from prefrl.core import Candidates, Comparison, Comparisons, Fragment, Query, RewardModel, Selector

_DRAWS = 6
"""The most times in a row that the selector is asked, when some of its queries cannot be used."""
_REDRAWN_PAIRS = 16
"""The fewest pairs that the selector is asked for, to replace those that show one clip twice."""


@runtime_checkable
class Forked(Protocol):
    """Candidates of which only those that began alike can be compared."""

    def beside(self, query: Query) -> list[Fragment]:
        """Returns the query's fragments, and then the others that began as they did. No two say the same."""


@dataclass
class Arranging:
    """Regroups the clips of a selector's pairs into queries of `clips` clips each.

    The clips of doubtful pairs are also worth ranking or rating, so any selector serves every kind of answer. No query
    shows one clip twice. With `keep`, each pair begins with the clip that ended the one before (Hwang et al. 2023,
    SeqRank).
    """

    selector: Selector
    clips: int
    keep: bool
    _kept: Fragment | None = None

    def select(
        self, candidates: Candidates, count: int, reward: RewardModel, dataset: Comparisons, rng: np.random.Generator
    ) -> Sequence[Query]:
        chosen: list[Query] = []
        queries: list[Query] = []
        for draw in range(_DRAWS):
            missing = count - len(queries)
            pairs = math.ceil((missing + (self._kept is None) if self.keep else missing * self.clips) / 2)
            chosen += self.selector.select(candidates, max(pairs, _REDRAWN_PAIRS * bool(draw)), reward, dataset, rng)
            fragments = [fragment for query in chosen for fragment in query.fragments]
            before, queries = len(queries), self._arranged(chosen, candidates, count, rng)
            repeats = len(_distinct([*filter(None, [self._kept]), *fragments])) < len(fragments) + bool(self._kept)
            if (
                len(queries) == count
                or not repeats
                or isinstance(candidates, Forked)
                or (draw and len(queries) == before)
            ):
                break
        if not queries and repeats and self.clips > 2:  # The play has too few clips that differ to fill a query.
            queries = [Query.of(x) for x in [_distinct(_equally_long(fragments))[: self.clips]] if len(x) > 1]
        if self.keep and queries:
            self._kept = queries[-1].second
        return queries

    def _arranged(
        self, chosen: list[Query], candidates: Candidates, count: int, rng: np.random.Generator
    ) -> list[Query]:
        """Returns at most `count` queries of the chosen clips."""
        fragments = [fragment for query in chosen for fragment in query.fragments]
        if self.keep:
            runs = groupby([self._kept, *fragments] if self._kept else fragments, lambda x: x.public)
            return [Query.of(pair) for pair in pairwise(next(alike) for _, alike in runs)][:count]
        if all(len(query.fragments) == self.clips for query in chosen):
            return [query for query in chosen if len(_distinct(query.fragments)) == self.clips][:count]
        fragments = _distinct(fragments)[: count * self.clips]
        if self.clips == 1:
            return [Query(fragment) for fragment in fragments]
        if isinstance(candidates, Forked):
            groups = list({frozenset(x): x for x in (candidates.beside(x)[: self.clips] for x in chosen)}.values())
        else:
            fragments.sort(key=len)
            starts = range(0, len(fragments) - self.clips + 1, self.clips)
            groups = [_equally_long(fragments[start : start + self.clips]) for start in starts]
            groups = [group for group in groups if len(_distinct(group)) == self.clips]
        return [Query.of(group[place] for place in rng.permutation(len(group))) for group in groups[:count]]

    def state_dict(self) -> dict[str, Any]:
        """A checkpoint has no render states, so a clip that must be drawn is not kept over it."""
        return {"kept": self._kept if self._kept and self._kept.render_states is None else None}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._kept = state["kept"]


@dataclass
class Repeating:
    """Brings back the queries that a killed run had answered after its last checkpoint, each where it was first asked.

    The selector still chooses, so that every random stream moves as it did. Where the play repeats too, the run then
    ends with the weights of an unbroken one.
    """

    selector: Selector
    ahead: dict[str, Comparison]
    """The stored answers by id, oldest first. The part that records an answer removes it from here."""

    def select(
        self, candidates: Candidates, count: int, reward: RewardModel, dataset: Comparisons, rng: np.random.Generator
    ) -> list[Query]:
        chosen = list(self.selector.select(candidates, count, reward, dataset, rng))[:count]
        stored = [comparison.query for comparison in islice(self.ahead.values(), len(chosen))]
        return stored + chosen[len(stored) :]


class Unasked:
    """Keeps a query from being put twice, in any order, to a teacher whose answers cost time or money.

    A killed run plays the same steps again, and a text task has only a few pairs for each prompt.
    """

    def __init__(self, selector: Selector, asked: Iterable[Query]) -> None:
        self._selector, self._asked = selector, set(map(_digest, asked))

    def select(
        self, candidates: Candidates, count: int, reward: RewardModel, dataset: Comparisons, rng: np.random.Generator
    ) -> list[Query]:
        chosen: list[Query] = []
        for draw in range(_DRAWS):
            for query in self._selector.select(candidates, (count - len(chosen)) << draw, reward, dataset, rng):
                if len(chosen) < count and (digest := _digest(query)) not in self._asked:
                    self._asked.add(digest)
                    chosen.append(query)
            if len(chosen) == count:
                break
        return chosen


def _digest(query: Query) -> bytes:
    return hashlib.sha256(b"".join(sorted(x.public for x in query.fragments))).digest()


def _distinct(fragments: Iterable[Fragment]) -> list[Fragment]:
    """Returns one fragment for each clip. Those with the same observations and actions are the same clip."""
    return list({fragment.public: fragment for fragment in fragments}.values())


def _equally_long(fragments: list[Fragment]) -> list[Fragment]:
    steps = min(map(len, fragments))
    return [x if len(x) == steps else Fragment.copy_of(x.whole().cut(0, steps)) for x in fragments]
