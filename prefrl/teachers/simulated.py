"""A teacher that judges by the true reward, with the flaws of B-Pref (Lee et al. 2021)."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from statistics import fmean, pstdev
from typing import Any

import numpy as np

from prefrl.config.parts import SimulatedSettings
from prefrl.core import Comparison, Fragment, Query
from prefrl.errors import UsageError
from prefrl.feedback.kinds import Kind, Pairs
from prefrl.formats.state import Stateful

_REMEMBERED = 100
"""The number of the latest clips from which the teacher takes the mean and the spread of returns."""


@dataclass(kw_only=True)
class Simulated(Stateful):
    """Sees a return for each clip, and answers any kind from that. `configs/teacher/oracle.yaml` has the settings."""

    _STATE = ("_rng", "_returns", "_seen", "_last")

    settings: SimulatedSettings
    seed: int
    mean_reward: Callable[[], float]
    """Returns the mean true reward per step, over the agent's recent episodes."""
    feedback: Kind = field(default_factory=Pairs)

    def __post_init__(self) -> None:
        self._rng = np.random.default_rng(self.seed)
        self._returns: deque[float] = deque(maxlen=_REMEMBERED)
        self._seen: deque[float] = deque(maxlen=_REMEMBERED)
        self._last: tuple[bytes, float] = b"", 0.0
        """The clip that it has just seen, and what it saw in it."""
        self._answers: list[Comparison] = []

    def ask(self, queries: Sequence[Query]) -> None:
        # Exact sums, so that the same rewards in another order still tie.
        returns = [[math.fsum(self._weighted(x)) for x in query.fragments] for query in queries]
        self._returns.extend(chain(*returns))
        seen = [self._see(query, values) for query, values in zip(queries, returns, strict=True)]
        self._seen.extend(float(x) for x in chain(*seen))
        self._answers += [
            Comparison(query, self._judge(query, values)) for query, values in zip(queries, seen, strict=True)
        ]

    def answers(self) -> list[Comparison]:
        answers, self._answers = self._answers, []
        return answers

    def _weighted(self, fragment: Fragment) -> np.ndarray:
        return self.settings.discount ** np.arange(len(fragment))[::-1] * _true_rewards(fragment)

    def _see(self, query: Query, returns: list[float]) -> np.ndarray:
        seen, settings = np.array(returns), self.settings
        if settings.noise:
            seen += settings.noise * pstdev(self._returns) * self._rng.standard_normal(len(seen))
        if settings.beta is not None:
            seen = settings.beta * seen + self._rng.gumbel(
                size=len(seen)
            )  # Each wins with the Bradley-Terry probability.
        if self.feedback.keep:
            seen[0] = self._last[1] if query.first.public == self._last[0] else seen[0]
            self._last = query.fragments[-1].public, float(seen[-1])
        return seen

    def _judge(self, query: Query, seen: np.ndarray) -> Any:
        returns, settings = [math.fsum(_true_rewards(x)) for x in query.fragments], self.settings
        usual = self.mean_reward() * len(query.first)
        # B-Pref's bar, skip * usual, lies (1 - skip) * |usual| below a positive mean. A negative one gets that gap too.
        if settings.skip is not None and max(returns) <= usual * (settings.skip if usual >= 0 else 2 - settings.skip):
            return None
        lowest, *others = np.argsort(returns)
        for place in others:  # A clip ties with the worst of its group, so that no tie spans more than the margin.
            lowest = lowest if returns[place] - returns[lowest] < settings.equal * abs(usual) else place
            seen[place] = seen[lowest]
        if len(seen) == 2:
            seen = seen[::-1] if self._rng.random() < settings.mistake else seen
        elif self._rng.random() < 2 * settings.mistake:  # An answer about other clips has half of its pairs wrong.
            seen = self._rng.choice(self._seen, len(seen), replace=False)
        return self.feedback.judge((seen - fmean(self._seen)) / (float(np.std(self._seen)) or 1.0))


def _true_rewards(fragment: Fragment) -> np.ndarray:
    rewards = fragment.true_rewards
    if rewards is None:
        raise UsageError("A simulated teacher was shown a fragment that has no true reward.")
    return rewards
