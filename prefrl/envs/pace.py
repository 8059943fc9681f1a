"""Decides whether a task gets workers that nobody has asked for. The clock may decide, since they change nothing."""

import logging
import re
import statistics
import sys
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from prefrl.envs.actions import random_action
from prefrl.envs.copies import Copies, Maker
from prefrl.envs.probe import Findings
from prefrl.envs.workers import module_values, user_modules
from prefrl.errors import TrainingError, UsageError
from prefrl.formats.signature import Signature

logger = logging.getLogger(__name__)

_STEPS = 15
_SLOW_SECONDS = 5e-4
"""A faster step gains less from a worker than it costs to send."""
_GLOBAL_DRAW = re.compile(r"(?<![\w.])((np|numpy)\.)?random\.(?!default_rng)[a-z]|random import|torch\.rand")


def workers_for(
    make: Maker, signature: Signature, findings: Findings, num_envs: int, cpus: int, has_callbacks: bool
) -> int:
    """A simulator that computes gets a worker for each CPU, and one that mostly waits gets one for each copy."""
    if (seconds := findings.step_seconds) < _SLOW_SECONDS:
        return 0
    cause = "a script or a callback may change it, which workers would not see"
    workers = num_envs
    if is_command() and not has_callbacks:
        before = module_values(user_modules())
        seen, seconds, busy = _trial(make, signature, workers=0)
        if (workers := min(num_envs, cpus) if busy > seconds / 2 else num_envs) < 2:
            return 0
        if not (cause := _objection(make, signature, findings, seen, before)):
            return workers
    logger.warning(
        "A step takes %.1f ms, but the task stays in this process, since %s. env.workers=%d overrules that.",
        *(1e3 * seconds, cause.rstrip("."), workers),
    )
    return 0


def is_command() -> bool:
    """Returns whether this process runs the `prefrl` command, and so no script of the user's."""
    program = Path(getattr(sys.modules["__main__"], "__file__", None) or "")
    return program.name == "prefrl" or program.parts[-2:] == ("prefrl", "__main__.py")


def _objection(make: Maker, signature: Signature, findings: Findings, seen: list[Any], before: dict[Any, Any]) -> str:
    """Returns why workers might change the result, if they might. `before` has the modules' values before the trial."""
    for (module, *names), value in module_values(user_modules()).items():
        if before.get((module, *names)) != value:
            return f"its copies share {module}.{'.'.join(names)}, which they change"
    for module in user_modules() if not findings.draws_globally else ():
        source = Path(str(sys.modules[module].__file__))
        if source.suffix == ".py" and _GLOBAL_DRAW.search(source.read_text(errors="replace")):
            return f"{module} may draw from a global generator in play that has not been seen"
    try:
        is_same = data_equivalence(_trial(make, signature, workers=1)[0], seen, exact=True)
    except (TrainingError, UsageError) as error:
        return f"a trial in a worker failed: {str(error).splitlines()[-1]}"
    return "" if is_same else "it plays otherwise in a worker from the same seed"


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
