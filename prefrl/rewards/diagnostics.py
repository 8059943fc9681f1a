"""How good a reward model is: its distance to another, and its calibration."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from prefrl.errors import UsageError
from prefrl.rewards.ensemble import Ensemble

RewardFunction = Callable[[Any, Any, Any], np.ndarray]
"""A function from batches of obs, action and next_obs to (steps,) rewards."""


def epic_distance(
    first: RewardFunction,
    second: RewardFunction,
    obs: Any,
    action: Any,
    next_obs: Any,
    *,
    discount: float = 0.99,
    samples: int = 64,
    seed: int = 0,
) -> float:
    """Returns EPIC (Gleave et al. 2021) over these transitions, from 0 to 1.

    It is 0 between rewards that differ by positive scaling and by potential shaping at `discount`,
    about 0.7 between unrelated ones, and 1 for a negated one. `samples` actions and states,
    drawn independently from the transitions, estimate the expectations. A reward model is asked for steps that do
    not end their episode.
    """
    count = len(action)
    draws = np.random.default_rng(seed).integers(count, size=(samples, 2))

    def canonical(reward: RewardFunction) -> np.ndarray:
        reward = partial(reward, terminated=False) if isinstance(reward, Ensemble) else reward
        # The definition's third expectation is a constant, which correlation ignores.
        values = np.array(reward(obs, action, next_obs), float)
        if values.shape != (count,):
            raise UsageError(f"A reward function must return {count} rewards here, not shape {values.shape}.")
        size = np.abs(values).max()
        for act, state in draws:
            onward = _rows(action, np.full(count, act)), _rows(next_obs, np.full(count, state))
            values += (discount * np.asarray(reward(next_obs, *onward)) - np.asarray(reward(obs, *onward))) / samples
        if not values.std() > 1e-9 * size:
            raise UsageError("EPIC is undefined: on these transitions a reward is constant, apart from shaping.")
        return values

    correlation = np.corrcoef(canonical(first), canonical(second))[0, 1]
    return float(np.sqrt((1 - correlation) / 2))


def accuracy(predicted: np.ndarray, labels: np.ndarray) -> float | None:
    """Returns the accuracy of (pairs,) probabilities. Ties are left out, and an even guess counts half."""
    decided = labels != 0.5
    hits = (1 + np.sign(predicted - 0.5) * np.sign(labels - 0.5))[decided] / 2
    return float(hits.mean()) if decided.any() else None


def reliability(predicted: np.ndarray, labels: np.ndarray) -> list[dict[str, float]]:
    """Returns, for each tenth of confidence, how sure the model was and how often right. Ties are left out."""
    predicted, labels = predicted[labels != 0.5], labels[labels != 0.5]
    confidence, right = np.maximum(predicted, 1 - predicted), np.where(predicted > 0.5, labels, 1 - labels)
    bins = np.minimum(confidence * 10, 9).astype(int)
    return [
        {"pairs": int(rows.sum()), "confidence": float(confidence[rows].mean()), "right": float(right[rows].mean())}
        for rows in (bins == number for number in np.unique(bins))
    ]


def calibration_error(predicted: np.ndarray, labels: np.ndarray) -> float | None:
    """Returns the mean gap between confidence and accuracy."""
    table = reliability(predicted, labels)
    gaps = [abs(row["confidence"] - row["right"]) for row in table]
    return float(np.average(gaps, weights=[row["pairs"] for row in table])) if table else None


def _rows(batch: Any, index: np.ndarray) -> Any:
    return {key: part[index] for key, part in batch.items()} if isinstance(batch, Mapping) else np.asarray(batch)[index]
