"""Exploration that lasts for several steps. Noise that is drawn anew at each never finds a slow stroke or a far goal.

Each environment has a time of its own, from one step to `persistence`, so no task needs the right one.
"""

import numpy as np


def times(persistence: float, num_envs: int, skew: float = 1) -> np.ndarray:
    """Returns the (envs,) mean durations in steps. Without a `skew`, they are evenly spread on a logarithmic scale."""
    return persistence ** (((np.arange(num_envs) + 0.5) / num_envs) ** skew)


def drifted(noise: np.ndarray, persistence: float, rng: np.random.Generator, skew: float = 1) -> np.ndarray:
    """Returns the next values of (envs, actions) standard normal noise, which stays standard normal."""
    kept = 1 - 1 / times(persistence, len(noise), skew)[:, None]
    return kept * noise + np.sqrt(1 - kept**2) * rng.standard_normal(noise.shape)


def held(
    actions: np.ndarray, persistence: float, rate: float, masks: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Returns the (envs,) random actions of the next step, with -1 where the policy acts (Dabney et al. 2021).

    A share `rate` of the steps is random, however long each action is held. `masks` says which choices are allowed,
    as (envs, choices), and an action is let go once it no longer is.
    """
    draws = rng.random((2, len(actions)))
    fresh = np.where(draws[0] < rate, any_allowed(masks, rng), -1)
    forbidden = (actions >= 0) & ~masks[np.arange(len(actions)), actions]
    return np.where(forbidden | (draws[1] * times(persistence, len(actions)) < 1), fresh, actions)


def any_allowed(masks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns one of the allowed choices of each row, at random."""
    return (rng.random(masks.shape) + masks).argmax(axis=-1)
