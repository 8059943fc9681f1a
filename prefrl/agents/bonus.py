"""A bonus where the ensemble disagrees (Liang et al. 2022, RUNE)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from prefrl.core import Agent, RewardModel, Trajectory
from prefrl.formats.state import Stateful

_STAGES = 10
"""The bonus falls in steps, as each change costs an off-policy agent a relabelling."""


@dataclass
class Curious(Stateful):
    """An agent whose reward also has `bonus` times the members' deviation. The bonus falls to zero over the run."""

    _STATE = ("agent",)

    agent: Agent
    bonus: float

    def collect(self, steps: int) -> list[Trajectory]:
        return self.agent.collect(steps)

    def train(self, reward: RewardModel, steps: int, done: int, total: int) -> list[Trajectory]:
        stage = _STAGES * done // total
        bonus = self.bonus * (1 - stage / (_STAGES - 1))
        with_bonus: Any = _WithBonus(reward, bonus, reward.version + stage, reward.context)
        return self.agent.train(with_bonus, steps, done, total)


@dataclass
class _WithBonus:
    reward: RewardModel
    bonus: float
    version: int
    context: int

    def score(self, trajectories: Sequence[Trajectory]) -> np.ndarray:
        rewards = self.reward.score(trajectories)
        return rewards + self.bonus * rewards.std(axis=0)
