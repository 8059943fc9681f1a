"""Finds and reads the `VecNormalize` file that belongs to a zip, without running anything that is in it."""

import pickle
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from prefrl.errors import UsageError

_NUMPY = {"_reconstruct", "_frombuffer", "ndarray", "dtype", "scalar"}


@dataclass(frozen=True)
class Statistics:
    moments: dict[str, np.ndarray]
    """By the observation's key, or "" for a whole one, its mean and deviation as (2, ...)."""
    clip: float


def statistics_beside(model: Path) -> Path | None:
    """Looks where RL Zoo, its hub and `CheckpointCallback` put the file: beside the zip, or one folder below."""
    near = [*model.parent.glob("*.pkl"), *model.parent.glob("*/*.pkl")]
    found = sorted(path for path in near if re.search("vec.?norm", path.name, re.IGNORECASE))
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


def read_statistics(path: Path) -> Statistics:
    try:
        with path.open("rb") as file:
            own = _NumbersOnly(file).load()
        kept = own.obs_rms if own.norm_obs else {}
        kept = kept if isinstance(kept, dict) else {"": kept}
        return Statistics({k: np.stack([x.mean, np.sqrt(x.var + own.epsilon)]) for k, x in kept.items()}, own.clip_obs)
    except (OSError, EOFError, pickle.UnpicklingError, AttributeError, TypeError, ValueError) as error:
        raise UsageError(f"{path} is not a file that VecNormalize.save wrote ({error}).") from None


class _Inert:
    """Stands for any class or function that a pickle names. It only keeps the attributes that it is given."""

    def __init__(self, *args: Any) -> None:
        pass

    def __setitem__(self, key: Any, value: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state if isinstance(state, dict) else {})


class _NumbersOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        is_array = module.partition(".")[0] == "numpy" and name in _NUMPY
        return super().find_class(module, name) if is_array else _Inert
