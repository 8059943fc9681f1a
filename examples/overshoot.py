"""A task that invites reward hacking, if all labels are asked before the agent gets far.

prefrl train env=gym env.factory=examples.overshoot.Overshoot schedule.initial=1 steps=30_000 labels=200
"""

from typing import Any

import gymnasium as gym
import numpy as np


class Overshoot(gym.Env):
    """A walk on a line, whose reward peaks at 20. Random play suggests that further right is always better.

    The walker sees its place and whose turn it is. That foot steps to the right, and the other to the left.
    """

    observation_space = gym.spaces.Box(-6, 6, (2,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.place = self.steps = 0
        return np.zeros(2, np.float32), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.place += 1 if action == self.place % 2 else -1
        self.steps += 1
        seen = np.array([self.place / 10, self.place % 2], np.float32)
        return seen, -abs(self.place - 20) / 20, False, self.steps == 60, {}
