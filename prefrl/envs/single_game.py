"""One of our Atari environments behind Gymnasium's plain interface, for other people's training code."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from prefrl.formats.signature import Signature

PREPARED = "prefrl_preprocessing"
"""The key of the metadata by which `LearnedReward` knows how the frames were prepared."""


class SingleGame(gym.Env):
    """The end of a game truncates the episode. It does not terminate it, since that would leak the task."""

    def __init__(self, env: VectorEnv, signature: Signature) -> None:
        self._env = env
        self.observation_space, self.action_space = signature.observation_space, signature.action_space
        self.render_mode = env.render_mode
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": env.metadata["render_fps"]}
        self.metadata[PREPARED] = signature.preprocessing

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        return self._env.reset(seed=int(self.np_random.integers(2**30)))[0][0], {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        frames, rewards, _, _, info = self._env.step(np.array([action]))
        return frames[0], float(rewards[0]), False, bool(info["game_over"][0]), {}

    def render(self) -> Any:
        return (self._env.render() or [None])[0] if self.render_mode else None

    def close(self) -> None:
        self._env.close()
