"""A diagnostic task in the style of seals, whose reward no single step explains."""

from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np


class Recall(gym.Env):
    """Shows a random one-hot symbol each step, and pays 1 for naming the one shown `delay` steps earlier.

    Symbols are independent, so a step's observation, action and next observation say nothing
    about its reward. The first `delay` steps pay nothing. Episodes never terminate.
    """

    def __init__(self, symbols: int = 2, delay: int = 2) -> None:
        self.observation_space = gym.spaces.Box(0, 1, (symbols,), np.float32)
        self.action_space = gym.spaces.Discrete(symbols)
        self._codes = np.eye(symbols, dtype=np.float32)
        self._shown: deque[int] = deque(maxlen=delay + 1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._shown.clear()
        return self._show(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        correct = len(self._shown) == self._shown.maxlen and action == self._shown[0]
        return self._show(), float(correct), False, False, {}

    def _show(self) -> np.ndarray:
        self._shown.append(int(self.np_random.integers(len(self._codes))))
        return self._codes[self._shown[-1]].copy()
