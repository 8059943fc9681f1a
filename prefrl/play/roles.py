"""The two halves of an algorithm: an actor that chooses actions, and a learner that improves it."""

import io
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import cloudpickle
import numpy as np
import torch

from prefrl.compute.hardware import Hardware
from prefrl.core import Columns, Trajectory
from prefrl.formats.signature import Signature
from prefrl.formats.state import Checkpointed
from prefrl.play.objective import Objective, split_like
from prefrl.play.recorder import Recorder


@dataclass(frozen=True)
class Rollout:
    """The same number of steps from each environment."""

    pieces: list[Trajectory]
    """All steps of the first environment, then those of the second, and so on."""
    notes: Columns
    """What the actor noted for its learner, such as log-probabilities. Each has a row for each environment."""
    rewards: np.ndarray | None = None
    """The objective's value of each step, in the order of `pieces`. It is None while there is no objective."""
    stale: bool = False
    """Whether the learner has been updated since the actor got its weights."""

    def for_learning(self) -> list[Trajectory]:
        """Returns the real steps with the objective's values as their `learned_rewards`, and nothing privileged."""
        assert self.rewards is not None
        return [
            replace(piece, learned_rewards=rewards, privileged={}, render_states=None)
            for piece, rewards in zip(self.pieces, split_like(self.pieces, self.rewards), strict=True)
            if not piece.void
        ]


class Actor(Checkpointed, Protocol):
    """Acts in the environments of its `recorder`. Its state includes theirs."""

    recorder: Recorder
    has_generator: bool
    """Whether it draws from a random generator of its own, and never from the global ones."""

    def play(self, steps: int) -> Columns:
        """Takes `steps` steps in each environment, and returns its notes."""


class Copyable(Actor, Protocol):
    """An actor that can also play away from its learner, in another thread or on another machine."""

    def copier(self) -> Callable[[Recorder, Hardware, int], "Copyable"]:
        """Returns a picklable function that builds a copy from other environments, their hardware and a seed."""

    def weights(self) -> Any:
        """Returns a picklable copy of all that changes as the learner trains."""

    def load_weights(self, weights: Any) -> None: ...


def packed(value: Any) -> bytes:
    """Pickles what a copy needs, for this run's own threads and workers. It is never stored."""
    torch.save(value, file := io.BytesIO(), pickle_module=cloudpickle)
    return file.getvalue()


def unpacked(value: bytes, device: torch.device) -> Any:
    """Returns a packed value with all its tensors on `device`, since a worker may lack the one that they were on."""
    return torch.load(io.BytesIO(value), map_location=device, weights_only=False)


class Policy(Protocol):
    """A model that can be evaluated and saved, whichever library it comes from."""

    @property
    def model(self) -> Any:
        """The object that the user gets back as the agent."""

    def play(self, recorder: Recorder, seed: int, deterministic: bool) -> Generator[None, None, None]:
        """Yields after the reset and after each step, for ever. The model's training is not affected."""

    def save(self, signature: Signature, directory: Path) -> None: ...


@dataclass(frozen=True)
class Reset:
    """Starts a learner's values afresh. One with a replay then makes `updates` updates before it plays on."""

    updates: int = 0


class Learner(Checkpointed, Protocol):
    """Improves its actor from rollouts. It never steps an environment, and never computes a reward."""

    n_steps: int
    """The steps that each environment plays between two calls of `learn`."""

    @property
    def actor(self) -> Copyable: ...

    @property
    def policy(self) -> Policy: ...

    def begin(self, objective: Objective | None, done: int, total: int) -> None:
        """Begins a round, `done` steps into a run of `total`. Its rollouts will be scored by `objective`."""

    def learn(self, rollout: Rollout) -> None:
        """Takes in a rollout, and updates the policy if that has rewards."""

    def standardise(self, played: Sequence[Trajectory]) -> None:
        """Adds a round's play to the statistics of the policy's inputs."""

    def reset_values(self, reset: Reset) -> None:
        """Forgets the values that it has learned, since its reward is about to be replaced."""


class Following(Protocol):
    """A part that measures the size of rewards on the run's play."""

    @property
    def lacks_play(self) -> bool:
        """Whether it must see some play before the agent can learn."""

    def observe(self, played: Sequence[Trajectory]) -> None: ...
