"""Small tasks whose rewards are narrow, far from any polynomial, and hidden among idle inputs."""

from typing import Any

import gymnasium as gym
import numpy as np


class Plane(gym.Env):
    """A point moves in a square for 100 steps. Two inputs give its place, and six others drift at random."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (8,), np.float32)
    action_space = gym.spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._place, self._idle, self._steps = self.np_random.uniform(-1, 1, 2), self.np_random.normal(0, 0.5, 6), 0
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._place = np.clip(self._place + 0.1 * action + self.np_random.normal(0, 0.03, 2), -1, 1)
        self._idle = 0.95 * self._idle + self.np_random.normal(0, 0.16, 6)
        self._steps += 1
        return self._observe(), float(self.reward(*self._place)), False, self._steps == 100, {}

    def reward(self, x: float, y: float) -> float:
        raise NotImplementedError

    def _observe(self) -> np.ndarray:
        return np.insert(self._idle, [2, 4], self._place).astype(np.float32)


class Ridge(Plane):
    """The reward is high along a winding line."""

    def reward(self, x: float, y: float) -> float:
        return np.exp(-(((y - 0.5 * np.sin(3 * x)) / 0.3) ** 2))


class Peak(Plane):
    """The reward is high near one spot. It is above half of its height in 5% of the square."""

    def reward(self, x: float, y: float) -> float:
        return np.exp(-((x - 0.4) ** 2 + (y + 0.3) ** 2) / 0.3**2)


class Goal(gym.Env):
    """A point moves in a cube, and the reward is its closeness to a goal that each episode places anew.

    The observation holds the point, five inputs that drift at random, the goal, and five more that drift.
    """

    observation_space = gym.spaces.Box(-np.inf, np.inf, (16,), np.float32)
    action_space = gym.spaces.Box(-1, 1, (3,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._place, self._goal = self.np_random.uniform(-1, 1, (2, 3))
        self._idle = self.np_random.normal(0, 0.5, 10)
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._place = np.clip(self._place + 0.05 * action, -1.5, 1.5)
        self._idle = 0.95 * self._idle + self.np_random.normal(0, 0.16, 10)
        return self._observe(), -float(np.linalg.norm(self._place - self._goal)), False, False, {}

    @staticmethod
    def script(obs: np.ndarray) -> np.ndarray:
        return 3 * (obs[8:11] - obs[:3])

    def _observe(self) -> np.ndarray:
        return np.r_[self._place, self._idle[:5], self._goal, self._idle[5:]].astype(np.float32)
