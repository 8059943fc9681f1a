"""True rewards as functions of a transition, for comparing a model with. Training never calls them."""

from collections.abc import Callable

import numpy as np


def pendulum(obs: np.ndarray, action: np.ndarray, next_obs: np.ndarray) -> np.ndarray:
    return -(np.arctan2(obs[:, 1], obs[:, 0]) ** 2 + 0.1 * obs[:, 2] ** 2 + 0.001 * action[:, 0] ** 2)


def cartpole(obs: np.ndarray, action: np.ndarray, next_obs: np.ndarray) -> np.ndarray:
    return ((np.abs(next_obs[:, 0]) < 2.4) & (np.abs(next_obs[:, 2]) < np.radians(12))).astype(float)


FORMULAS: dict[object, Callable[..., np.ndarray]] = {((3,), (1,)): pendulum, ((4,), ()): cartpole}
"""By the shapes of observation and action. Check one against recorded rewards before trusting it."""
