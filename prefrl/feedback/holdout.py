"""Keeps some comparisons back from `prefrl fit`, to measure its accuracy on."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from prefrl.core import Comparison
from prefrl.feedback.orders import sittings_of


@dataclass(frozen=True)
class Split:
    training: list[Comparison]
    held_out: list[Comparison]
    episodes: int = 0
    """The number of episodes that are held out whole."""


def with_sittings(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """Names each answer's sitting among its authors, so that the answers may be split and shuffled.

    Only their order tells the sittings. Ratings are compared only with those of the same authors, and a plain pair
    means the same in any sitting.
    """
    sittings = sittings_of(comparisons)
    return [
        c if c.kind == "pairs" else replace(c, authors=(*c.authors, f"sitting {sittings[c.query.id][1]}"))
        for c in comparisons
    ]


def at_random(comparisons: Sequence[Comparison], share: float, rng: np.random.Generator) -> Split:
    order = rng.permutation(len(comparisons))
    held_out, training = ([comparisons[i] for i in x] for x in np.split(order, [int(share * len(order))]))
    return Split(training, held_out)


def by_episode(
    comparisons: Sequence[Comparison], touched: Mapping[str, set[int]], share: float, rng: np.random.Generator
) -> Split:
    """Holds out enough whole episodes that about `share` of the pairs lie wholly within them.

    Fragments of one episode overlap, so a pair with steps on both sides of the split belongs to neither.
    """
    episodes = sorted(set().union(*(touched[c.query.id] for c in comparisons)))
    chosen = set(rng.permutation(episodes)[: round(math.sqrt(share) * len(episodes))].tolist())
    training = [c for c in comparisons if not touched[c.query.id] & chosen]
    held_out = [c for c in comparisons if touched[c.query.id] <= chosen]
    if training and held_out:
        return Split(training, held_out, len(chosen))
    return Split(list(comparisons), [])
