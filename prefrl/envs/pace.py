"""Decides from a few timed steps how many workers a task is worth."""

import logging
import statistics
import time
from contextlib import closing
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from prefrl.envs.actions import random_action
from prefrl.envs.copies import Copies, Maker
from prefrl.errors import TrainingError, UsageError
from prefrl.formats.signature import Signature

logger = logging.getLogger(__name__)

_STEPS = 15
_SLOW_SECONDS = 5e-4
"""A faster step gains less from a worker than it costs to send."""


def workers_for(make: Maker, signature: Signature, num_envs: int, cpus: int) -> int:
    """A simulator that computes gets a worker for each CPU, and one that mostly waits gets one for each copy."""
    seen, seconds, busy = _trial(make, signature, workers=0)
    workers = min(num_envs, cpus) if busy > seconds / 2 else num_envs
    if seconds < _SLOW_SECONDS or workers < 2:
        return 0
    try:
        if data_equivalence(_trial(make, signature, workers=1)[0], seen, exact=True):
            return workers
        cause = "it plays otherwise there from the same seed"
    except (TrainingError, UsageError) as error:
        cause = str(error).splitlines()[-1]
    logger.warning(
        "A step takes %.1f ms, but the task stays in this process after a trial in a worker: %s. "
        "env.workers=%d overrules that.",
        *(1e3 * seconds, cause.rstrip("."), workers),
    )
    return 0


def _trial(make: Maker, signature: Signature, workers: int) -> tuple[list[Any], float, float]:
    """Returns the play, and the median step's seconds on the clock and on the CPU."""
    actions, times = signature.action_space, []
    with closing(Copies([make], signature, workers)) as env:
        actions.seed(0)
        seen = [env.reset(seed=0)[0]]
        for _ in range(_STEPS):
            action = np.array([random_action(actions, env.action_masks()[0])])
            started, used = time.perf_counter(), time.process_time()
            seen.append(env.step(action)[:4])
            times.append((time.perf_counter() - started, time.process_time() - used))
    return seen, *map(statistics.median, zip(*times, strict=True))  # type: ignore[return-value]
