"""A user's code that sees each round of a run, adds metrics, and may stop the run."""

import inspect
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from prefrl.core import Comparison, Comparisons, RewardModel, Trajectory
from prefrl.errors import UsageError
from prefrl.targets import build_callable, plain


@dataclass(kw_only=True, repr=False)
class RunView:
    """A run as its callbacks see it: after a round's play and answers, and before the reward is fitted to those."""

    metrics: Mapping[str, Any]
    """The metrics of this round, with those that earlier callbacks have added."""
    played: Sequence[Trajectory]
    """The steps of this round. `learned_rewards` has their learned rewards, and `privileged` the true ones."""
    answers: Sequence[Comparison]
    agent: Any
    """The model that `prefrl.train` returns as the agent."""
    reward: RewardModel
    dataset: Comparisons
    run_dir: Path
    stopping: bool = field(default=False, init=False)

    def stop(self) -> None:
        """Finishes the run after this round. It is evaluated and saved as if its steps had run out."""
        self.stopping = True


class Callback(Protocol):
    def __call__(self, run: RunView) -> Mapping[str, float | None] | None:
        """Is called after each round, and returns the metrics to add, if any."""


def build_callbacks(specs: Sequence[Any]) -> list[Callback]:
    """Builds the callbacks. Each may be given as itself, as an import path, or as a mapping with a `_target_`."""
    callbacks = []
    for given in specs:
        spec = {"_target_": given} if isinstance(given, str) else given
        callback = build_callable(spec, "callbacks", 1) if isinstance(spec, Mapping) else given
        if inspect.isclass(callback) or not callable(callback):
            raise UsageError(
                f"A callback must be a function or a callable instance that takes the run, not {plain(given)}."
            )
        callbacks.append(callback)
    return callbacks


def added_metrics(callback: Callback, run: RunView) -> dict[str, float | None]:
    """Calls `callback`, and returns its metrics as plain numbers. NaN and infinity become None."""
    result, name = callback(run), plain(callback)
    if not isinstance(result, Mapping | None):
        raise UsageError(f"The callback {name} must return a dict of metrics or None, not {result!r:.80}.")
    metrics = {}
    value: Any
    for key, value in (result or {}).items():
        number = value.item() if hasattr(value, "item") and np.prod(value.shape) == 1 else value
        if not isinstance(key, str) or not isinstance(number, Real | None):
            raise UsageError(f"The callback {name} returned {key!r}: {value!r:.80}. A metric is a name and a number.")
        if key in run.metrics:
            raise UsageError(f"The callback {name} returned the metric '{key}', which the run has already. Rename it.")
        metrics[key] = None if number is None or not math.isfinite(number) else plain(number)
    return metrics
