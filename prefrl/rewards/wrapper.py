"""A learned reward in anyone's own training code."""

from collections import deque
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from prefrl.core import Trajectory, to_columns
from prefrl.envs.standard import Standard
from prefrl.errors import UsageError
from prefrl.formats.signature import Signature
from prefrl.rewards.ensemble import Ensemble
from prefrl.rewards.saved import load_ensemble


class LearnedReward(gym.Wrapper):
    """Replaces the reward with that of a run's model, or of one from `load_reward`.

    `info["env_reward"]` has the original.
    """

    def __init__(self, env: gym.Env, reward: str | Path | Ensemble) -> None:
        super().__init__(env)
        self._model = reward if isinstance(reward, Ensemble) else load_ensemble(reward)
        made_for = self._model.signature
        if "game" in made_for.preprocessing:
            raise UsageError("This model reads Atari frames as prefrl prepares them. Train on it with reward=frozen.")
        self._standard = standard = Standard(env, has_reward=False)
        own = Signature(standard.observation_space, standard.action_space, made_for.preprocessing)
        own.require(made_for, "The reward model")
        self._states: deque[dict[str, np.ndarray]] = deque(maxlen=self._model.context + 1)
        self._actions: deque[np.ndarray] = deque(maxlen=self._model.context)

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**options)
        self._states.clear()
        self._actions.clear()
        self._states.append(to_columns(self._standard.convert(observation)))
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, original, terminated, truncated, info = self.env.step(action)
        self._actions.append(self._standard.standard_action(action))
        self._states.append(to_columns(self._standard.convert(observation)))
        states = {key: np.stack([state[key] for state in self._states]) for key in self._states[0]}
        reward = self._model.score([Trajectory(states, np.stack(self._actions))])[:, -1].mean()
        return observation, float(reward), terminated, truncated, {**info, "env_reward": original}
