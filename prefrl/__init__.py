"""Reinforcement learning from preference comparisons.

The public API is `prefrl.sequences`, `prefrl.text` and the names below. Those names load on first use, so
that importing the package, or `prefrl.sequences`, does not import torch or Gymnasium.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from prefrl.api import judge, load_agent, load_reward, make_env, teach, train
    from prefrl.core import Comparison, Fragment, Query, Trajectory
    from prefrl.errors import TrainingError, UsageError
    from prefrl.feedback.kinds.kind import Kind
    from prefrl.rewards.diagnostics import epic_distance
    from prefrl.rewards.wrapper import LearnedReward
    from prefrl.runs.callbacks import RunView

# OpenMP's idle threads otherwise spin for milliseconds, on cores that other work needs. It reads this as torch loads.
if not {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & os.environ.keys():
    os.environ.update(GOMP_SPINCOUNT="2000", KMP_BLOCKTIME=os.environ.get("KMP_BLOCKTIME", "0"))

__all__ = [
    "Comparison",
    "Fragment",
    "Kind",
    "LearnedReward",
    "Query",
    "RunView",
    "TrainingError",
    "Trajectory",
    "UsageError",
    "epic_distance",
    "judge",
    "load_agent",
    "load_reward",
    "make_env",
    "teach",
    "train",
]
_HOMES = ("errors", "core", "feedback.kinds.kind", "rewards.diagnostics", "rewards.wrapper", "runs.callbacks", "api")


def __getattr__(name: str) -> Any:
    if name in __all__:
        for module in (import_module(f"prefrl.{home}") for home in _HOMES):
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module 'prefrl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
