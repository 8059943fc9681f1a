"""What the rest of the package knows about an environment, and what a run stores of it."""

import copy
import json
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol

import gymnasium as gym
import torch
from gymnasium.vector import VectorEnv
from gymnasium.wrappers.utils import RunningMeanStd

from prefrl.compute.hardware import available_cpus
from prefrl.config.fields import Part
from prefrl.config.parts import ControlSettings, GymSettings
from prefrl.envs.camera import Camera
from prefrl.envs.probe import Findings
from prefrl.errors import UsageError
from prefrl.formats.inputs import inputs_of
from prefrl.formats.signature import Signature
from prefrl.formats.storage import load_weights, save_weights
from prefrl.targets import instantiate, locate, plain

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
            tensors = {
                f"{place}.{k}": torch.tensor(getattr(x, k)) for place, x in enumerate(self._shared) for k in _FIELDS
            }
            save_weights(directory / STATISTICS_FILE, "wrappers", _VERSION, {}, tensors)

    def load(self, directory: Path) -> None:
        if self._shared and (directory / STATISTICS_FILE).exists():
            stored = load_weights(directory / STATISTICS_FILE, ["wrappers"], _VERSION)[1]
            for place, moments in enumerate(self._shared):
                vars(moments).update({name: stored[f"{place}.{name}"].numpy()[()] for name in _FIELDS})


Purpose = Literal["train", "evaluate", "film"]
WrapperSpec = str | Mapping[str, Any] | Callable[[Any], Any]
_SHAPING = ("id", "factory", "task", "kwargs", "wrappers", "action_repeat", "action_limit", "horizon", "has_reward")


class Task(Protocol):
    has_reward: bool
    success: str | None
    """The key of the info that says whether an episode has succeeded."""
    has_masks: bool
    """Whether it has the method `action_masks`, or the info `action_mask`."""
    signature: Signature
    statistics: RunningStatistics

    @property
    def settings(self) -> ControlSettings: ...

    @property
    def num_envs(self) -> int:
        """How many environments it trains in. No evaluation opens more."""

    def close(self) -> object: ...

    def make(self, num_envs: int, purpose: Purpose) -> VectorEnv:
        """Returns a `Batch`, or wrappers around one. Only for training do the
        settings change the task's own episodes."""

    def make_one(self, render: bool = False) -> gym.Env:
        """Returns a single environment that observes and acts as those of `make` do."""

    def scored_envs(self, num_envs: int) -> int:
        """Returns how many of `num_envs` training environments play whole episodes."""

    def camera(self, cameras: int, replay: bool, trains: bool = True) -> Camera:
        """Refuses a task that cannot be drawn. Without `replay`, or if that fails, `cameras` are filmed live."""

    def probe(self) -> Findings:
        """Refuses a task that departs from Gymnasium's interface, and says what its episodes are like in training."""


def build_task(
    settings: Part, threads: int | None = None, run_dir: Path | None = None, has_callbacks: bool = False
) -> Task:
    """`threads` are those that an emulator may use, by default one for each CPU. Its wrappers get the statistics
    that the run in `run_dir` has saved. Callbacks may change a task as it plays, and so keep it from workers."""
    task = instantiate(settings, "env", threads=threads or available_cpus())
    if isinstance(settings, ControlSettings) and settings.names is not None:
        inputs_of(task.signature, settings.names)
    if isinstance(settings, GymSettings):
        task.has_callbacks = has_callbacks
    if run_dir:
        task.statistics.load(run_dir)
        if isinstance(settings, GymSettings):
            task.found = Findings.load(run_dir, _identity(settings))
    return task


def save_task(task: Task, run_dir: Path) -> None:
    """Saves the wrappers' statistics, and what the probe has found, which a resumed run then need not repeat."""
    task.statistics.save(run_dir)
    if found := getattr(task, "found", None):
        found.save(run_dir, _identity(task.settings))


def _identity(settings: ControlSettings) -> int:
    """Returns a checksum of the settings that may change a task's episodes."""
    values = plain({name: value for name, value in vars(settings).items() if name in _SHAPING})
    return zlib.crc32(json.dumps(values, sort_keys=True).encode())


def wrap(env: Any, wrappers: Sequence[WrapperSpec]) -> Any:
    """Applies `env.wrappers`, innermost first: import paths, `_target_` mappings or callables."""
    for wrapper in wrappers:
        if isinstance(wrapper, Mapping):
            env = instantiate(wrapper, "env.wrappers", env)
        else:
            try:
                env = (locate(wrapper) if isinstance(wrapper, str) else wrapper)(env)
            except NotImplementedError as error:
                raise UsageError(f"The wrapper {wrapper} cannot take these spaces ({error}). Leave it out.") from error
            except TypeError as error:
                raise UsageError(
                    f"Cannot apply the wrapper {wrapper}: {error}. To pass arguments, write "
                    "{_target_: PATH, NAME: VALUE}."
                ) from error
    return env
