"""A teacher that judges by the true reward, with the flaws of B-Pref (Lee et al. 2021)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from prefrl.config.parts import SimulatedSettings
from prefrl.core import Comparison, Fragment, Query
from prefrl.errors import UsageError
from prefrl.formats.state import Stateful


@dataclass(kw_only=True)
class Simulated(Stateful):
    """The settings are documented in `configs/teacher/oracle.yaml`."""

    _STATE = ("_rng",)

    settings: SimulatedSettings
    seed: int
    mean_reward: Callable[[], float]
    """Returns the mean true reward per step, over the agent's recent episodes."""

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
        if self.settings.skip is not None and max(returns) <= usual * (
            self.settings.skip if usual >= 0 else 2 - self.settings.skip
        ):
            return None
        if abs(returns[0] - returns[1]) < self.settings.equal * abs(usual):
            return 0.5
        weighted = [math.fsum(self.settings.discount ** np.arange(len(x))[::-1] * x) for x in (first, second)]
        gap = weighted[0] - weighted[1]
        if self.settings.beta is not None:
            gap = self.settings.beta * gap + self._rng.logistic()  # Positive with the Bradley-Terry probability.
        if self._rng.random() < self.settings.mistake:
            gap = -gap
        return 0.5 if gap == 0 else float(gap > 0)


def _true_rewards(fragment: Fragment) -> np.ndarray:
    rewards = fragment.true_rewards
    if rewards is None:
        raise UsageError("A simulated teacher was shown a fragment that has no true reward.")
    return rewards
