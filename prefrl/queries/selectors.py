"""Which pairs are worth a label."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, ClassVar

import numpy as np

from prefrl.core import Candidates, Comparisons, Fragment, Pair, Query, RewardModel, Trajectory
from prefrl.queries.arranging import Forked

_SURE = 36.0
"""The log-odds at which a probability rounds to 1."""
_CHALLENGES = 1 / 3
"""The share of the queries that set new play beside earlier play."""
_FEW_ANSWERS = 100
"""Beyond so many answers that share thins out, since the best clips say little of a reward's finer terms."""
_RIVALS = 16
"""The number of the best earlier clips that are kept after a challenge."""
_FEWEST_PAIRS = 64
"""Challengers are chosen from the clips of at least so many pairs, since a success may be rare."""
_MOST_EARLIER = 128
"""The most earlier clips that are kept until the next challenge ranks them."""


def to_queries(pairs: Iterable[Pair]) -> list[Query]:
    return [Query(Fragment.copy_of(first), Fragment.copy_of(second)) for first, second in pairs]


class Uniform:
    def select(
        self, candidates: Candidates, count: int, reward: RewardModel, dataset: Comparisons, rng: np.random.Generator
    ) -> list[Query]:
        return to_queries(candidates.pairs(count, rng))


@dataclass
class Entropy:
    """Draws `oversample` times as many pairs, and chooses those whose outcome the model is least sure of."""

    oversample: int
    hard_pairs: ClassVar[bool] = True
    """Whether most of its pairs are chosen for being hard to foresee, so that a sound model is near chance on them."""

    def select(
        self, candidates: Candidates, count: int, reward: RewardModel, dataset: Comparisons, rng: np.random.Generator
    ) -> list[Query]:
        if not reward.version:  # An untrained model's doubts mean nothing.
            return to_queries(candidates.pairs(count, rng))
        pairs = candidates.pairs(self.oversample * count, rng)
        # No pair is more doubtful than that of a clip with itself, and none teaches less.
        queries = (to_queries([pairs[index]])[0] for index in self.order(reward.prefer(pairs)))
        return list(islice((x for x in queries if len({side.public for side in x.fragments}) > 1), count))

    def order(self, p_first: np.ndarray) -> np.ndarray:
        return np.argsort(-self.doubt(p_first), kind="stable")

    def doubt(self, p_first: np.ndarray) -> np.ndarray:
        """Turns (members, pairs) probabilities into (pairs,) scores, which rank as the entropy of their mean does."""
        return -np.abs(p_first.mean(axis=0) - 0.5)


class Disagreement(Entropy):
    """Chooses the pairs on which the members of the ensemble differ most (Christiano et al. 2017)."""

    def doubt(self, p_first: np.ndarray) -> np.ndarray:
        return p_first.std(axis=0)


class Auto(Disagreement):
    """Asks three kinds of pair, at first in equal shares.

    On the winner of the first kind, the members differ most. On the gap in returns of the second they do, which shows
    play that the model has not seen, even if all members are sure of it, and wrong. The third kind is a *challenge*:
    the new clip that may be best, beside one of the best that were asked about before. Pairs of recent play alone
    would never say whether the agent has lost something, and they grow too alike to be judged.

    A single member never disagrees, which leaves the pairs in the random order in which they were drawn.
    """

    hard_pairs = False

    def __init__(self, oversample: int) -> None:
        super().__init__(oversample)
        self._earlier: list[Fragment] = []

    def select(
        self, candidates: Candidates, count: int, reward: RewardModel, dataset: Comparisons, rng: np.random.Generator
    ) -> list[Query]:
        if getattr(reward, "members", 1) < 2 or isinstance(candidates, Forked):
            return super().select(candidates, count, reward, dataset, rng)
        share = _CHALLENGES * _FEW_ANSWERS / max(len(dataset), _FEW_ANSWERS)
        wanted = int(share * count + rng.random()) if reward.version and self._earlier else 0
        queries = self._challenges(candidates, wanted, reward, rng) if wanted else []
        has_challenges = bool(queries)
        if len(queries) < count:
            queries += super().select(candidates, count - len(queries), reward, dataset, rng)
        asked = [*self._earlier, *(side for query in queries for side in query.fragments)]
        self._earlier = list({side.public: side for side in asked}.values())[-_MOST_EARLIER:]
        return [queries[place] for place in rng.permutation(len(queries))] if has_challenges else queries

    def order(self, p_first: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            gaps = (np.log(p_first) - np.log1p(-p_first)).clip(-_SURE, _SURE)
        turns = np.stack([super().order(p_first), np.argsort(-gaps.std(axis=0), kind="stable")], axis=1)
        return np.array([*dict.fromkeys(turns.ravel().tolist())], int)

    def _challenges(
        self, candidates: Candidates, count: int, reward: RewardModel, rng: np.random.Generator
    ) -> list[Query]:
        earlier = _mean_rewards(reward, [x.open() for x in self._earlier])
        best = np.argsort(-earlier.mean(axis=0), kind="stable")[:_RIVALS]
        self._earlier, earlier = [self._earlier[place] for place in best], earlier[:, best]
        clips = [side for pair in candidates.pairs(max(self.oversample * count, _FEWEST_PAIRS), rng) for side in pair]
        new, queries, shown = _mean_rewards(reward, clips), [], set[bytes]()
        for place in np.argsort(-new.mean(axis=0) - new.std(axis=0), kind="stable")[:count]:
            challenger, doubts = Fragment.copy_of(clips[place]), (earlier - new[:, place, None]).std(axis=0)
            shown.add(challenger.public)
            rivals = (self._earlier[rival] for rival in np.argsort(-doubts, kind="stable"))
            if rival := next((x for x in rivals if len(x) == len(challenger) and x.public not in shown), None):
                shown.add(rival.public)
                queries.append(Query(challenger, rival) if rng.random() < 0.5 else Query(rival, challenger))
        return queries

    def state_dict(self) -> dict[str, Any]:
        """A checkpoint has no render states, so the clips that must be drawn are not kept over it."""
        return {"earlier": [x for x in self._earlier if x.render_states is None]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._earlier = list(state["earlier"])


def _mean_rewards(reward: RewardModel, clips: Sequence[Trajectory]) -> np.ndarray:
    """Returns each clip's mean reward per step, as (members, clips)."""
    lengths = np.array([len(clip) for clip in clips], int)
    return np.add.reduceat(reward.score(clips), lengths.cumsum() - lengths, axis=1) / lengths
