"""A teacher that judges by the true reward, with the flaws of B-Pref (Lee et al. 2021)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from prefrl.core import Comparison, Fragment, Query
from prefrl.errors import UsageError
from prefrl.state import Stateful


@dataclass
class Simulated(Stateful):
    """The settings are documented in `configs/teacher/oracle.yaml`."""

    _STATE = ("_rng",)

    seed: int
    mean_reward: Callable[[], float]
    """Per step, over the agent's recent episodes."""
    beta: float | None
    mistake: float
    discount: float
    skip: float | None
    equal: float

    def __post_init__(self) -> None:
        self._rng = np.random.default_rng(self.seed)
        self._answers: list[Comparison] = []

    def ask(self, queries: Sequence[Query]) -> None:
        self._answers += [Comparison(query, self._judge(query)) for query in queries]

    def answers(self) -> list[Comparison]:
        answers, self._answers = self._answers, []
        return answers

    def _judge(self, query: Query) -> float | None:
        first, second = _true_rewards(query.first), _true_rewards(query.second)
        usual = self.mean_reward() * len(first)
        # Exact sums, so that the same rewards in another order still tie.
        returns = math.fsum(first), math.fsum(second)
        # B-Pref's bar, skip * usual, lies this far below a positive mean. A negative one gets the same gap.
        if self.skip is not None and max(returns) <= usual * (self.skip if usual >= 0 else 2 - self.skip):
            return None
        if abs(returns[0] - returns[1]) < self.equal * abs(usual):
            return 0.5
        weighted = [math.fsum(self.discount ** np.arange(len(x))[::-1] * x) for x in (first, second)]
        gap = weighted[0] - weighted[1]
        if self.beta is not None:
            gap = self.beta * gap + self._rng.logistic()  # Positive with the Bradley-Terry probability.
        if self._rng.random() < self.mistake:
            gap = -gap
        return 0.5 if gap == 0 else float(gap > 0)


def _true_rewards(fragment: Fragment) -> np.ndarray:
    rewards = fragment.true_rewards
    if rewards is None:
        raise UsageError("A simulated teacher was shown a fragment that has no true reward.")
    return rewards
