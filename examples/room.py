"""A task of one's own: prefrl train env=gym env.factory=examples.room.Room +env.kwargs.pay=-1"""

from typing import Any

import gymnasium as gym
import numpy as np


class Room(gym.Env):
    """A walk on a line, which ends at the door on its right. Every step inside pays `pay`, wherever it is taken.

    A teacher who judges by that wants the agent to stay if it is positive, and to leave if it is negative.
    """

    observation_space = gym.spaces.Box(0, 5, (1,), np.float32)

    def __init__(self, pay: float = -1.0, continuous: bool = False) -> None:
        self.pay, self.continuous = pay, continuous
        self.action_space = gym.spaces.Box(-1, 1, (1,), np.float32) if continuous else gym.spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.place, self.steps = self.np_random.uniform(1, 3), 0
        return np.array([self.place], np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        move = float(action[0]) if self.continuous else action - 1
        self.place, self.steps = float(np.clip(self.place + move, 0, 5)), self.steps + 1
        left = self.place == 5
        return np.array([self.place], np.float32), self.pay, left, self.steps == 40, {"left": left}
