"""A teacher that judges by the true reward."""

import math
from collections.abc import Sequence

from prefrl.core import Comparison, Fragment, Query
from prefrl.errors import UsageError


def true_return(fragment: Fragment) -> float:
    rewards = fragment.true_rewards
    if rewards is None:
        raise UsageError("A simulated teacher was shown a fragment that has no true reward.")
    # Exact, so that the same rewards in another order still tie.
    return math.fsum(rewards)


class Simulated:
    """Prefers the higher true return, and calls equal returns a tie."""

    def __init__(self) -> None:
        self._answers: list[Comparison] = []

    def ask(self, queries: Sequence[Query]) -> None:
        for query in queries:
            first, second = true_return(query.first), true_return(query.second)
            self._answers.append(Comparison(query, 0.5 if first == second else float(first > second)))

    def answers(self) -> list[Comparison]:
        answers, self._answers = self._answers, []
        return answers
