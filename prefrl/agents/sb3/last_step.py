"""What the last step of a saved model shows of whether its observations were normalised."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from prefrl.compute.randomness import GlobalStream
from prefrl.envs.actions import random_action
from prefrl.envs.batch import Batch
from prefrl.envs.task import Task

_TRIAL_STEPS, _TRIAL_RESETS = 500, 50
"""How much of the task is played to see whether a zip's last step could be one of its steps."""
_MARGIN = 3
"""A step or a first observation is still plausible if it is this many times as large as any in that play."""
_EXACT = 1e-5
"""Smaller differences are the rounding of float32."""


@dataclass(frozen=True)
class LastStep:
    """What a model remembers of its last step, as batches of observations. Both are None if it has never played."""

    seen: Any
    """What the policy was shown."""
    original: Any
    """Behind `VecNormalize`, the same before normalising. Otherwise it is the step before that if the model
    is off-policy, and None if it is not."""
    off_policy: bool

    @staticmethod
    def of(model: BaseAlgorithm) -> "LastStep":
        saved = vars(model)
        return LastStep(saved["_last_obs"], saved["_last_original_obs"], isinstance(model, OffPolicyAlgorithm))


def shows_normalising(last: LastStep) -> bool | None:
    """Returns whether the zip alone shows that its observations were normalised, or None if it leaves that open."""
    if last.original is None or last.seen is None:
        return last.original is not None
    original = parts_of(last.original)
    seen = {key: values for key, values in parts_of(last.seen).items() if values.dtype == np.float32}
    if not seen or not last.off_policy:  # VecNormalize gives float32.
        return bool(seen)
    if all(np.array_equal(values, original[key]) for key, values in seen.items()):
        return False
    return any(original[key].dtype != np.float32 for key in seen) or None


def is_foreign(last: LastStep, model: BaseAlgorithm, task: Task) -> bool:
    """Returns whether the task cannot have gone from the zip's one observation to the other, by a step or a reset."""
    space = task.signature.observation_space
    if _is_within(last.original, space) and not _is_within(last.seen, space):
        return True
    firsts, befores, afters = _trial(model, task)
    seen, original = rows_of(last.seen), rows_of(last.original)
    middle, reach = (firsts.max(axis=0) + firsts.min(axis=0)) / 2, np.ptp(firsts, axis=0) / 2
    is_reset = (np.abs(seen - middle) <= _MARGIN * reach + _EXACT).all(axis=1)
    # Normalising moves every number, whereas a rare event, such as a contact, moves a few.
    leaps = np.abs(seen - original) > _MARGIN * np.abs(afters - befores).max(axis=0, initial=0) + _EXACT
    keeps_identities = _identities_of(np.concatenate([firsts, afters, original]))(seen)
    return bool(np.mean(~keeps_identities | ((leaps.mean(axis=1) >= 1 / 3) & ~is_reset)) > 0.5)


def _is_within(observations: Any, space: Any) -> bool:
    parts, bounds = parts_of(observations), parts_of(getattr(space, "spaces", space))
    boxes = [(parts[key], box) for key, box in bounds.items() if isinstance(box, spaces.Box)]
    return all(((box.low - _EXACT <= values) & (values <= box.high + _EXACT)).all() for values, box in boxes)


def _trial(model: BaseAlgorithm, task: Task) -> tuple[np.ndarray, ...]:
    """Plays the task, half of the time at random. Returns first observations, and those before and after steps."""
    firsts, befores, afters = [], [], []
    with closing(task.make(1, "evaluate")) as env, GlobalStream(0, model.device).active():
        for seed in range(max(_TRIAL_RESETS // env.num_envs, 2)):
            firsts.append(rows_of(observations := env.reset(seed=seed)[0]))
        (space := task.signature.action_space).seed(0)
        steps, batch = max(_TRIAL_STEPS // env.num_envs, _TRIAL_RESETS), cast(Batch, env.unwrapped)
        for step in range(steps):
            before, actions = rows_of(observations), model.predict(observations)[0]
            if step >= steps // 2 or task.has_masks:
                actions = np.array([random_action(space, mask) for mask in batch.action_masks()])
            observations, _, terminated, truncated, _ = env.step(actions)
            befores.append(before[goes_on := ~(terminated | truncated)])
            afters.append(rows_of(observations)[goes_on])
    return tuple(np.concatenate(rows) for rows in (firsts, befores, afters))


def _identities_of(sample: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Returns a test of whether rows keep the sample's identities, such as cos² + sin² = 1, or being 0 or 1."""
    varies = np.ptp(sample, axis=0) > _EXACT
    centre, units = sample.mean(axis=0)[varies], sample.std(axis=0)[varies]

    def terms(rows: np.ndarray) -> np.ndarray:
        scaled = (rows[:, varies] - centre) / units
        return np.concatenate([np.ones((len(rows), 1)), scaled, scaled**2], axis=1)

    distinct = terms(np.unique(sample, axis=0))
    if len(distinct) < 4 * distinct.shape[1]:  # So few rows would show identities by chance.
        return lambda rows: np.ones(len(rows), bool)
    _, sizes, directions = np.linalg.svd(distinct / np.sqrt(len(distinct)), full_matrices=False)
    return lambda rows: (np.abs(terms(rows) @ directions[sizes < _EXACT].T) < 1000 * _EXACT).all(axis=1)


def parts_of(value: Any) -> dict[str, Any]:
    return dict(value) if isinstance(value, dict) else {"": value}


def rows_of(observations: Any) -> np.ndarray:
    """Returns a batch of observations as (environments, numbers), without its images."""
    parts = [np.asarray(values) for _, values in sorted(parts_of(observations).items())]
    return np.concatenate([x.reshape(len(x), -1) for x in parts if x.dtype != np.uint8], axis=1, dtype=float)
