"""An entropy bonus that falls over the run, which stable-baselines3 has no schedule for."""

from dataclasses import dataclass

from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from prefrl.core import Agent, RewardModel, Trajectory
from prefrl.formats.state import Stateful


@dataclass
class FadingEntropy(Stateful):
    """Lowers the model's `ent_coef` linearly to zero, a round at a time.

    The policy then explores early, and ends close to the likeliest actions with which it is evaluated.
    """

    _STATE = ("agent",)

    agent: Agent
    model: OnPolicyAlgorithm

    def collect(self, steps: int) -> list[Trajectory]:
        return self.agent.collect(steps)

    def train(self, reward: RewardModel, steps: int, done: int, total: int) -> list[Trajectory]:
        initial = self.model.ent_coef
        self.model.ent_coef = initial * (1 - done / total)
        try:
            return self.agent.train(reward, steps, done, total)
        finally:
            self.model.ent_coef = initial
