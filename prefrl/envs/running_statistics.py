"""The running statistics of wrappers such as `NormalizeObservation`, which are part of what an agent learns on."""

import copy
from pathlib import Path
from typing import Any

import torch
from gymnasium.wrappers.utils import RunningMeanStd

from prefrl.formats.storage import load_weights, save_weights

STATISTICS_FILE = "wrappers.safetensors"
_VERSION = 1
_FIELDS = ("mean", "var", "count")


class RunningStatistics:
    """All the environments of a task share one set. Only those of training move it."""

    def __init__(self) -> None:
        self._shared: list[RunningMeanStd] = []

    def __bool__(self) -> bool:
        return bool(self._shared)

    def attach(self, env: Any, learns: bool) -> None:
        found = []
        while env is not None:
            found += [(env, name) for name, value in vars(env).items() if isinstance(value, RunningMeanStd)]
            env = vars(env).get("env")
        self._shared += [getattr(wrapper, name) for wrapper, name in found[len(self._shared) :]]
        for (wrapper, name), shared in zip(found, self._shared, strict=True):
            setattr(wrapper, name, shared if learns else copy.deepcopy(shared))
            if not learns:
                wrapper.update_running_mean = False

    def save(self, directory: Path) -> None:
        if self._shared:
            own = {f"{place}.{k}": torch.tensor(getattr(x, k)) for place, x in enumerate(self._shared) for k in _FIELDS}
            save_weights(directory / STATISTICS_FILE, "wrappers", _VERSION, {}, own)

    def load(self, directory: Path) -> None:
        if self._shared and (directory / STATISTICS_FILE).exists():
            stored = load_weights(directory / STATISTICS_FILE, ["wrappers"], _VERSION)[1]
            for place, own in enumerate(self._shared):
                vars(own).update({name: stored[f"{place}.{name}"].numpy()[()] for name in _FIELDS})
