"""Varied play that takes seconds to record: actions that sway at random, mixed with a script where a task has one."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

Script = Callable[[np.ndarray], np.ndarray]


def play_varied(env: gym.Env, steps: int, episode_steps: int, period: float, script: Script | None = None) -> None:
    """In each episode, every action holds a level of its own, and sways around it about every `period` steps."""
    rng, space = np.random.default_rng(0), env.action_space
    assert isinstance(space, gym.spaces.Box)
    for seed in range(steps // episode_steps):
        obs, _ = env.reset(seed=seed)
        level, sway = rng.normal(size=(2, *space.shape)) * rng.uniform(0, 0.8, (2, 1))
        phases, pace = rng.uniform(0, 2 * np.pi, space.shape), 2 * np.pi / period * np.exp(rng.normal(0, 0.7))
        scripted = rng.random() if script else 0.0
        for step in range(episode_steps):
            action = level + 2 * sway * np.sin(phases + pace * step) + rng.normal(0, 0.3, space.shape)
            if script:
                action = (1 - scripted) * action + scripted * np.clip(script(obs), -1, 1)
            obs, *_ = env.step(space.high * np.clip(action, -1, 1))


def metaworld(task: str) -> gym.Env:
    """Returns a task of Meta-World that places its objects anew in each episode."""
    from metaworld.env_dict import ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE as known

    env: Any = known[f"{task}-v3-goal-observable"](seed=0)
    env._freeze_rand_vec, env.seeded_rand_vec = False, True
    return env


def metaworld_script(task: str, obs: np.ndarray) -> np.ndarray:
    from metaworld.policies import ENV_POLICY_MAP

    return ENV_POLICY_MAP[f"{task}-v3"]().get_action(obs.copy())
