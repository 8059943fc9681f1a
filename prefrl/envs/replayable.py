"""An environment's state without pickle: how its episode began, and the actions since."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

MAX_STEPS = 100_000
"""Beyond so many steps a replay falls short, and the episode restarts."""


class Replayable(gym.Wrapper):
    """Replaying restores any environment whose episodes follow from `np_random` and the actions."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if isinstance(own := self.np_random, np.random.RandomState):  # It may hold back a normal number.
            own.set_state({**own.get_state(legacy=False), "has_gauss": 0})
        self.origin = {"seed": seed, "random": self._bits().state if seed is None else None}
        self._actions: list[Any] = []
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        if len(self._actions) < MAX_STEPS:
            self._actions.append(np.array(action))
        return self.env.step(action)

    def _bits(self) -> Any:
        """Returns the source of the environment's random numbers. DeepMind Control's is a legacy `RandomState`."""
        own: Any = self.np_random
        return own._bit_generator if isinstance(own, np.random.RandomState) else own.bit_generator

    def history(self) -> dict[str, Any]:
        return {**self.origin, "actions": np.array(self._actions)}

    def replay(self, history: Mapping[str, Any]) -> Any:
        """Returns the observation reached, or None if the episode ends before that."""
        if history["random"] and history["random"]["bit_generator"] == type(self._bits()).__name__:
            self._bits().state = history["random"]
        observation, _ = self.reset(seed=history["seed"])
        for action in history["actions"]:
            observation, _, terminated, truncated, _ = self.step(action)
            if terminated or truncated:
                return None
        return observation
