"""A diagnostic task in the style of seals, whose reward no single step explains."""

from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np

_DELAY = 4


class Recall(gym.Env):
    """Shows one of two symbols each step, and gives a reward of 1 for naming the one shown four steps earlier.

    Symbols come in pairs, one of each in random order. Were they independent, an agent that always
    named the same one would earn its count, which a model without memory can add up. The first
    four steps have no reward. Episodes never terminate.
    """

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(0, 1, (2,), np.float32)
        self.action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._shown: deque[int] = deque(maxlen=_DELAY + 1)
        self._coming: list[int] = []
        return self._show(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        correct = len(self._shown) > _DELAY and action == self._shown[0]
        return self._show(), float(correct), False, False, {}

    def _show(self) -> np.ndarray:
        self._coming = self._coming or self.np_random.permutation(2).tolist()
        self._shown.append(self._coming.pop())
        return np.eye(2, dtype=np.float32)[self._shown[-1]]
