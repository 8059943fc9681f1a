"""The role of several environments that step together, wherever they run."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

VOID = "void"
"""In the infos, which steps only reset an environment. Each is an episode of one step that repeats its observation."""


class Batch(VectorEnv):
    """An environment resets in the step in which it ends, and `final_obs` in the infos has its last observation.

    For a teacher who looks, the infos also have `render_states`, for as many environments as are filmed.
    """

    def __init__(self, num_envs: int, observations: Space, actions: Space) -> None:
        self.num_envs = self.whole = num_envs
        """How many of the first environments play their episodes to the end."""
        self.single_observation_space, self.observation_space = observations, batch_space(observations, num_envs)
        self.single_action_space, self.action_space = actions, batch_space(actions, num_envs)
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}

    def histories(self) -> list[dict[str, Any]]:
        """Returns what `replay` needs to bring each environment to where it is, or nothing if that cannot be done."""
        return []

    def replay(self, histories: Sequence[Mapping[str, Any]]) -> list[Any]:
        """Returns the observation that each environment has reached, or None for one whose episode ended sooner."""
        return []

    def action_masks(self) -> np.ndarray:
        """Returns which choices are allowed now, as (envs, choices)."""
        return np.ones((self.num_envs, spaces.flatdim(self.single_action_space)), bool)
