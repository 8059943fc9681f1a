"""Finds the statistics of the `VecNormalize` behind which a zip was trained, and puts them inside its policy."""

import inspect
import logging
import pickle
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm

from prefrl.agents.sb3 import portable
from prefrl.agents.sb3.last_step import LastStep, is_foreign, parts_of, rows_of, shows_normalising
from prefrl.agents.sb3.pickles import read_numbers
from prefrl.agents.sb3.starting import Start
from prefrl.envs.task import Task
from prefrl.errors import UsageError

logger = logging.getLogger(__name__)

_SAME = 0.05
"""Two normalised observations are the same if they differ by fewer deviations than this on average."""


@dataclass(frozen=True)
class Statistics:
    moments: dict[str, np.ndarray]
    """By the observation's key, or "" for a whole one, its mean and deviation as (2, ...)."""
    clip: float
    latest: Any
    """The raw observations of the step before the file was saved."""

    def normalise(self, observations: Any) -> dict[str, np.ndarray]:
        parts = parts_of(observations)
        scaled = {key: (parts[key] - mean) / deviation for key, (mean, deviation) in self.moments.items()}
        return parts | {key: values.clip(-self.clip, self.clip) for key, values in scaled.items()}


def with_statistics(start: Start, named: str | bool | None, last: LastStep, model: BaseAlgorithm, task: Task) -> Start:
    """Returns the start of a zip as one that takes raw observations. `named` is `agent.init_statistics`."""
    if named is None and (path := _find(Path(start.source), last, model, task)):
        logger.warning("%s is taken with the statistics in %s.", start.source, named := str(path))
    return _normalising(start, read_statistics(Path(str(named)).expanduser())) if named else start


def read_statistics(path: Path) -> Statistics:
    try:
        with path.open("rb") as file:
            saved = read_numbers(file)
        running = parts_of(saved.obs_rms) if saved.norm_obs else {}
        moments = {key: np.stack([x.mean, np.sqrt(x.var + saved.epsilon)]) for key, x in running.items()}
        return Statistics(moments, float(saved.clip_obs), getattr(saved, "old_obs", None))
    except (OSError, EOFError, pickle.UnpicklingError, AttributeError, TypeError, ValueError) as error:
        raise UsageError(f"{path} is not a file that VecNormalize.save wrote ({error}).") from None


def statistics_beside(model: Path) -> Path | None:
    """Looks for the names that RL Zoo, its hub and `CheckpointCallback` give the file."""
    found = [path for path in _pickles_near(model) if re.search("vec.?norm", path.name, re.IGNORECASE)]
    words = set(re.split(r"[\W_]+", model.stem))
    named = [
        x for x in found if words <= set(re.split(r"[\W_]+", f"{x.parent.name * (x.parent != model.parent)} {x.stem}"))
    ]
    found = named or [path for path in found if not path.stem.endswith("_steps")]
    if found[1:]:
        raise UsageError(
            f"Both {found[0]} and {found[1]} may hold the statistics of {model}. "
            "Name one with agent.init_statistics=FILE."
        )
    return next(iter(found), None)


def _find(path: Path, last: LastStep, model: BaseAlgorithm, task: Task) -> Path | None:
    """Returns the file of the zip's statistics, or None if it needs none. It refuses a zip whose file is missing."""
    if last.seen is None and (last.off_policy or not model.num_timesteps):
        # It has never played, or `set_env` has made it forget, so only a file's name can tell.
        return statistics_beside(path)
    if (normalised := shows_normalising(last)) is False:
        return None
    errors = {file: _error_of(file, last) for file in _pickles_near(path)}
    best = min(errors, key=errors.__getitem__, default=None)
    # The statistics of a later step, such as those beside a best model, explain most of the difference.
    limit = _SAME if not last.off_policy else _gap(last.original, last.seen) / 4
    if best and errors[best] < limit:
        return best
    if not (normalised or is_foreign(last, model, task)):
        return None
    if found := statistics_beside(path):
        return found
    verb, otherwise = (
        ("was", "only the rewards were normalised") if normalised else ("seems to have been", "it was not")
    )
    raise UsageError(
        f"{path} {verb} trained with VecNormalize, but no file of its statistics lies beside it. Name it with "
        f"agent.init_statistics=FILE, or give false if {otherwise}."
    )


def _error_of(file: Path, last: LastStep) -> float:
    """Returns how far the file's statistics are from giving the observations that the policy last saw."""
    with suppress(OSError, UsageError, KeyError, TypeError, ValueError), file.open("rb") as opened:
        if b"VecNormalize" in opened.read(200):  # A replay buffer is too large to read in vain.
            statistics = read_statistics(file)
            return _gap(statistics.normalise(last.original if last.off_policy else statistics.latest), last.seen)
    return np.inf


def _gap(observations: Any, seen: Any) -> float:
    """Returns the mean absolute difference. Of a frame stack in `seen`, the latest frame counts."""
    first, second = rows_of(observations), rows_of(seen)
    return float(np.abs(first - second[:, -first.shape[1] :]).mean())


def _normalising(start: Start, statistics: Statistics) -> Start:
    """Puts the statistics inside the policy's features extractor."""
    if not (moments := statistics.moments):
        return start
    space: Any = start.signature.observation_space
    shapes = {key: part.shape for key, part in parts_of(getattr(space, "spaces", space)).items()}
    # RL Zoo stacks frames after it has normalised them.
    frames = shapes[""][0] // moments[""].shape[1] if "" in moments and len(shapes.get("", ())) == 1 else 1
    moments = {key: np.tile(values, frames) for key, values in moments.items()}
    if any(shapes.get(key) != values.shape[1:] for key, values in moments.items()):
        raise UsageError(
            f"The statistics of VecNormalize were made for other observations than those of {start.source}."
        )
    usual = inspect.signature(start.policy).parameters["features_extractor_class"].default
    layout = {
        "keys": list(moments),
        "clip": statistics.clip,
        "inner": start.policy_kwargs.get("features_extractor_class", usual),
        "settings": start.policy_kwargs.get("features_extractor_kwargs") or {},
        "frames": frames,
    }
    extractor = {"features_extractor_class": portable.Normalised, "features_extractor_kwargs": layout}
    weights = {
        key.replace("features_extractor.", "features_extractor.inner.", 1): x for key, x in start.weights.items()
    }
    start = replace(start, policy_kwargs={**start.policy_kwargs, **extractor})
    for name, part in start.new_policy().named_modules(remove_duplicate=False):
        if isinstance(part, portable.Normalised):
            weights |= {f"{name}.moments_{i}": torch.tensor(x).float() for i, x in enumerate(moments.values())}
    return replace(start, weights=weights)


def _pickles_near(model: Path) -> list[Path]:
    """Returns the pickles beside the zip and one folder below, where RL Zoo puts them."""
    return sorted(path for name in ("*.pkl", "*.pickle", "*/*.pkl", "*/*.pickle") for path in model.parent.glob(name))
