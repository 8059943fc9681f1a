"""Which comparisons the networks are trained on, and with what weight."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from prefrl.core import Comparison, is_share
from prefrl.feedback.orders import implied_pairs
from prefrl.formats.state import Stateful
from prefrl.rewards.ensemble import Ensemble

_ALPHA = 0.5
"""The weight of the largest trusted divergence in the noise filter's limit, which is RIME's alpha."""
_BETA_MAX = 3.0
"""The standard deviations of the divergences that are added to that limit at first."""
_BETA_MIN = 1.0
"""The fewest standard deviations that are added to it."""
_BETA_DECAY = 1 / 30
"""The standard deviations by which that allowance falls with each fit."""
_FLIP_ABOVE = 3 * math.log(10)
"""The divergence, in nats, above which a label is flipped."""


class Priorities(Stateful):
    """Favours the comparisons that still surprise the networks, as those of a rare event do for a long time.

    The surprise is the slope of the loss. An answer that the loss has written off as a flip has none.
    """

    _STATE = ("_surprises",)

    def __init__(self, priority: float) -> None:
        self._priority = priority
        self._surprises: dict[str, float] = {}

    def draw(self, pool: Sequence[Comparison], size: int, rng: np.random.Generator) -> list[Comparison]:
        """Draws by rejection, which takes a time that does not grow with the pool."""
        chosen = dict(enumerate(pool)) if len(pool) <= size else {}
        while len(chosen) < min(size, len(pool)):
            for place, bar in zip(rng.integers(len(pool), size=size).tolist(), rng.random(size).tolist(), strict=True):
                if bar < 1 - self._priority + self._priority * self._surprises.get(pool[place].query.id, 1.0):
                    chosen[place] = pool[place]
        return list(chosen.values())[:size]

    def note(self, comparisons: Sequence[Comparison], slopes: Sequence[float]) -> None:
        self._surprises |= {c.query.id: min(slope, 1.0) for c, slope in zip(comparisons, slopes, strict=True)}

    def keep_only(self, pool: Sequence[Comparison]) -> None:
        self._surprises = {c.query.id: self._surprises.get(c.query.id, 1.0) for c in pool}


class Bootstrap(Stateful):
    """Gives each member its own resample of the comparisons (Christiano et al. 2017, section 2.2.3).

    A member sees each comparison a Poisson number of times, so 1/e of them are held out from it. The weight decay is
    adapted to keep the loss on those between 1.1 and 1.5 times the loss on the others.
    """

    _STATE = ("_counts", "_rng")

    def __init__(self, members: int, seed: int) -> None:
        self._members, self._rng = members, np.random.default_rng(seed)
        self._counts: dict[str, list[int]] = {}

    def keep_only(self, pool: Sequence[Comparison]) -> None:
        """Forgets the comparisons that have left the pool, and draws the counts of those that are new."""
        known = self._counts
        self._counts = {
            c.query.id: known.get(c.query.id) or self._rng.poisson(size=self._members).tolist() for c in pool
        }

    def counts(self, comparisons: Sequence[Comparison]) -> np.ndarray:
        """Returns how often each member sees each comparison, as (members, pairs)."""
        return np.array([self._counts[c.query.id] for c in comparisons]).T

    def adapted(self, weight_decay: float, comparisons: Sequence[Comparison], p_first: np.ndarray) -> float:
        """Returns the next weight decay, given the members' (members, pairs) predictions."""
        labels, seen = np.array([c.p_first for c in comparisons], float), self.counts(comparisons) > 0
        if seen.all() or not seen.any():
            return weight_decay
        p_first = p_first.clip(1e-6, 1 - 1e-6)
        losses = -labels * np.log(p_first) - (1 - labels) * np.log1p(-p_first)
        ratio = losses[~seen].mean() / losses[seen].mean()
        return float(np.clip(weight_decay * math.pow(2, int(ratio > 1.5) - int(ratio < 1.1)), 1e-4, 10.0))


class NoiseFilter(Stateful):
    """Leaves out the labels that are probably wrong (Cheng et al. 2024, RIME, equations 4 to 7).

    It judges each label by its divergence from the model's prediction. The dataset is left as it is.
    """

    _STATE = ("_trusted",)

    def __init__(self) -> None:
        self._trusted: set[str] = set()

    def __call__(self, dataset: Sequence[Comparison], ensemble: Ensemble) -> Sequence[Comparison]:
        """Returns the trusted comparisons, and the pairs that are surely wrong with their labels flipped.

        Other answers are judged by the mean over the pairs that they imply.
        """
        comparisons, pairs = list(dataset), implied_pairs(dataset)
        places = {c.query.id: place for place, c in enumerate(comparisons)}
        owners = np.array([places[pair.query.id] for pair in pairs], int)
        each = _divergence(np.array([pair.p_first for pair in pairs], float), ensemble.predict(pairs))
        divergence = np.bincount(owners, each, len(places)) / np.bincount(owners, None, len(places)).clip(min=1)
        known = [c.query.id in self._trusted for c in comparisons]
        limit = math.inf
        if any(known):
            worst = max(divergence[known].max(), 1e-8)
            beta = max(_BETA_MIN, _BETA_MAX - _BETA_DECAY * ensemble.version)
            limit = min(-math.log(worst) + _ALPHA * worst + beta * divergence.std(), _FLIP_ABOVE)
        trusted = [comparisons[index] for index in np.flatnonzero(divergence <= limit)]
        wrong = [comparisons[index] for index in np.flatnonzero(divergence > max(limit, _FLIP_ABOVE))]
        self._trusted = {c.query.id for c in trusted}
        flipped = [replace(c, marks=c.marks[::-1]) for c in wrong if c.marks and is_share(c.marks)]
        return [*trusted, *flipped] or comparisons


def _divergence(labels: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    p, q = (np.stack([x, 1 - x]) for x in (labels, predicted))
    return (p * (np.log(p.clip(min=1e-12)) - np.log(q.clip(min=1e-12)))).sum(axis=0)
