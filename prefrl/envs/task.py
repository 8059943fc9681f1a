"""What the rest of the package knows about an environment."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol

import gymnasium as gym
from gymnasium.vector import VectorEnv

from prefrl.compute.hardware import available_cpus
from prefrl.config.fields import Part
from prefrl.config.parts import ControlSettings
from prefrl.envs.camera import Camera
from prefrl.errors import UsageError
from prefrl.formats.signature import Signature
from prefrl.targets import instantiate, locate

Purpose = Literal["train", "evaluate", "film"]
WrapperSpec = str | Mapping[str, Any] | Callable[[Any], Any]


class Task(Protocol):
    has_reward: bool
    success: str | None
    """The key of the info that says whether an episode has succeeded."""
    signature: Signature

    @property
    def settings(self) -> ControlSettings: ...

    def make(self, num_envs: int, purpose: Purpose) -> VectorEnv:
        """Returns fresh environments that reset in the same step in which they end."""

    def make_one(self, render: bool = False) -> gym.Env:
        """Returns a single environment that observes and acts as those of `make` do."""

    def scored_envs(self, num_envs: int) -> int:
        """Returns how many of so many training environments play whole episodes."""

    def camera(self, cameras: int, replay: bool) -> Camera:
        """Refuses a task that cannot be drawn. Without `replay`, or if that fails, `cameras` are filmed live."""

    def probe(self, seed: int) -> list[int]:
        """Returns the lengths of a few episodes of random play. Empty if, by design, they never end."""


def build_task(settings: Part, threads: int | None = None) -> Task:
    """`threads` are those that an emulator may use, by default one for each CPU."""
    return instantiate(settings, "env", threads=threads or available_cpus())


def wrap(env: Any, wrappers: Sequence[WrapperSpec]) -> Any:
    """Applies `env.wrappers`, innermost first: import paths, `_target_` mappings or callables."""
    for wrapper in wrappers:
        if isinstance(wrapper, Mapping):
            env = instantiate(wrapper, "env.wrappers", env)
        else:
            try:
                env = (locate(wrapper) if isinstance(wrapper, str) else wrapper)(env)
            except TypeError as error:
                raise UsageError(
                    f"Cannot apply the wrapper {wrapper}: {error}. To pass arguments, write "
                    "{_target_: PATH, NAME: VALUE}."
                ) from error
    return env
