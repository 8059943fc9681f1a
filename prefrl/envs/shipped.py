"""The two small tasks that ship with prefrl, and the true rewards of two others as formulas."""

from collections import deque
from collections.abc import Callable
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces

_SIZE = 240
_SPOTS = {
    (-0.85, -0.85): (224, 82, 70),
    (0.85, -0.85): (52, 120, 220),
    (-0.85, 0.85): (46, 160, 96),
    (0.85, 0.85): (240, 184, 40),
}
_Y, _X = np.meshgrid(*[np.linspace(-1.1, 1.1, _SIZE, dtype=np.float32)] * 2, indexing="ij")


class Ball(gym.Env):
    """A ball on a table with four coloured spots. It sees its position, and chooses its velocity."""

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 15}  # type: ignore[misc]

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.observation_space = spaces.Box(-1, 1, (2,), np.float32)
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)
        self._table = np.full((_SIZE, _SIZE, 3), 246, np.float32)
        for centre, colour in _SPOTS.items() if render_mode else ():
            _paint(self._table, centre, 0.24, colour)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-1, 1, 2)
        return self.state.astype(np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.state = np.clip(self.state + 0.05 * np.clip(action, -1, 1), -1, 1)
        return self.state.astype(np.float32), 0.0, False, False, {}

    def render(self) -> Any:
        frame = self._table.copy()
        _paint(frame, self.state, 0.09, (28, 32, 40))
        return frame.astype(np.uint8)


def _paint(frame: np.ndarray, centre: Any, radius: float, colour: tuple[int, int, int]) -> None:
    """Paints a disc with a soft edge."""
    cover = np.clip((radius - np.hypot(_X - centre[0], _Y - centre[1])) * _SIZE / 2, 0, 1)
    inside = cover > 0
    frame[inside] += cover[inside, None] * (np.array(colour) - frame[inside])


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


def pendulum(obs: np.ndarray, action: np.ndarray, next_obs: np.ndarray) -> np.ndarray:
    return -(np.arctan2(obs[:, 1], obs[:, 0]) ** 2 + 0.1 * obs[:, 2] ** 2 + 0.001 * action[:, 0] ** 2)


def cartpole(obs: np.ndarray, action: np.ndarray, next_obs: np.ndarray) -> np.ndarray:
    return ((np.abs(next_obs[:, 0]) < 2.4) & (np.abs(next_obs[:, 2]) < np.radians(12))).astype(float)


FORMULAS: dict[object, Callable[..., np.ndarray]] = {((3,), (1,)): pendulum, ((4,), ()): cartpole}
"""By the shapes of observation and action. Training never calls them.

Check one against recorded rewards before trusting it.
"""
