"""An environment's state without pickle: how its episode began, and the actions since."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

_MAX_STEPS = 100_000


class Replayable(gym.Wrapper):
    """Replaying restores any environment whose episodes follow from `np_random` and the actions."""

    shot: tuple[dict[str, Any], list[Any], int] | None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._origin = {"seed": seed, "random": self.np_random.bit_generator.state if seed is None else None}
        self._actions: list[Any] = []
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        self.shot = None  # How to get to this step. A reset leaves it alone.
        if len(self._actions) < _MAX_STEPS:  # Beyond that the replay falls short, and the episode restarts.
            self._actions.append(np.array(action))
            self.shot = self._origin, self._actions, len(self._actions)
        return self.env.step(action)

    def history(self) -> dict[str, Any]:
        return {**self._origin, "actions": np.array(self._actions)}

    def replay(self, history: Mapping[str, Any]) -> Any:
        """Returns the observation reached, or None if the episode ends before that."""
        if history["random"] and history["random"]["bit_generator"] == type(self.np_random.bit_generator).__name__:
            self.np_random.bit_generator.state = history["random"]
        observation, _ = self.reset(seed=history["seed"])
        for action in history["actions"]:
            observation, _, terminated, truncated, _ = self.step(action)
            if terminated or truncated:
                return None
        return observation
