"""Turns the pairs that a selector has chosen into queries of as many clips as the run asks about."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol, runtime_checkable

import numpy as np

from prefrl.core import Candidates, Comparisons, Fragment, Query, RewardModel, Selector


@runtime_checkable
class Forked(Protocol):
    """Candidates of which only those that began alike can be compared."""

    def beside(self, query: Query) -> list[Fragment]:
        """Returns the query's fragments, and then the others that began as they did. No two say the same."""


@dataclass
class Arranging:
    """The clips of doubtful pairs are also worth ranking or rating, so any selector serves every kind of answer.

    With `keep`, each pair begins with the clip that ended the one before (Hwang et al. 2023, SeqRank).
    """

    selector: Selector
    clips: int
    keep: bool
    _kept: Fragment | None = None

    def select(
        self, candidates: Candidates, count: int, reward: RewardModel, dataset: Comparisons, rng: np.random.Generator
    ) -> Sequence[Query]:
        wanted = count + (self._kept is None) if self.keep else count * self.clips
        chosen = self.selector.select(candidates, math.ceil(wanted / 2), reward, dataset, rng)
        if not self.keep and all(len(query.fragments) == self.clips for query in chosen):
            return chosen
        fragments = [fragment for query in chosen for fragment in query.fragments][:wanted]
        if self.keep:
            chain = [self._kept, *fragments] if self._kept else fragments
            self._kept = chain[-1] if chain else None
            return [Query.of(pair) for pair in pairwise(chain)]
        if self.clips == 1:
            return [Query(fragment) for fragment in fragments]
        if isinstance(candidates, Forked):
            groups = list(
                {frozenset(own): own for own in (candidates.beside(x)[: self.clips] for x in chosen)}.values()
            )
        else:
            fragments.sort(key=len)
            starts = range(0, len(fragments) - self.clips + 1, self.clips)
            groups = [_equally_long(fragments[start : start + self.clips]) for start in starts]
        return [Query.of(own[place] for place in rng.permutation(len(own))) for own in groups[:count]]

    def state_dict(self) -> dict[str, Any]:
        """A checkpoint has no render states, so a clip that must be drawn is not kept over it."""
        return {"kept": self._kept if self._kept and self._kept.render_states is None else None}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._kept = state["kept"]


def _equally_long(fragments: list[Fragment]) -> list[Fragment]:
    steps = min(map(len, fragments))
    return [x if len(x) == steps else Fragment.copy_of(x.whole().cut(0, steps)) for x in fragments]
