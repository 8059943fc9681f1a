"""A behaviour for which the task has no reward: the backflip of Christiano et al. (2017). It needs the `mujoco` extra.

prefrl train env=gym env.factory=examples.backflip.hopper env.has_reward=false teacher._target_=examples.backflip.flips
"""

import gymnasium as gym
import numpy as np

from prefrl import Fragment

HEIGHT, SPIN = 0, 8
"""Places in the observation."""


def hopper(render_mode: str | None = None) -> gym.Env:
    """A hopper that may fall. Its angle is given as a sine and a cosine, so that every flip looks alike."""
    env = gym.make("Hopper-v5", max_episode_steps=250, terminate_when_unhealthy=False, render_mode=render_mode)
    space = gym.spaces.Box(-np.inf, np.inf, (12,), np.float64)
    return gym.wrappers.TransformObservation(env, lambda x: np.r_[x[0], np.sin(x[1]), np.cos(x[1]), x[2:]], space)


def flips(first: Fragment, second: Fragment) -> bool:
    """Prefers the clip in which the hopper turns further backwards, and higher above the ground."""

    def score(fragment: Fragment) -> float:
        seen = fragment.observations
        return float((-seen[:, SPIN] * seen[:, HEIGHT]).sum())

    return score(first) > score(second)
