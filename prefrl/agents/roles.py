"""The roles around `core.Agent`: what a user's agent provides, and what the recipes need of any agent."""

from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from prefrl.agents.recorder import Recorder
from prefrl.config.sections import MethodSettings
from prefrl.core import Agent, Trajectory
from prefrl.formats.signature import Signature
from prefrl.formats.state import Checkpointed


class Learner(Checkpointed, Protocol):
    """An agent of one's own. prefrl plays for it, scores the play with the reward model, and checkpoints it."""

    n_steps: int
    """The steps that each environment plays between two calls of `learn`."""

    def act(self, observations: Any, deterministic: bool) -> np.ndarray:
        """Returns an action for each of a batch of observations."""

    def learn(self, trajectories: Sequence[Trajectory]) -> None:
        """Learns from the latest play. A trajectory's `paid` has its learned rewards, and it has no true ones."""


class Policy(Protocol):
    """A model that can be played and saved, whichever library it comes from."""

    @property
    def model(self) -> Any:
        """The object that the user gets back as the agent."""

    def play(self, recorder: Recorder, seed: int, deterministic: bool) -> Generator[None, None, None]:
        """Yields after the reset and after each step, for ever. The model's training is not affected."""

    def save(self, signature: Signature, directory: Path) -> None: ...


class ControlAgent(Agent, Protocol):
    """An agent that plays in a vector environment."""

    rollout_steps: int
    """The steps, over all environments, that it plays at a time."""

    @property
    def policy(self) -> Policy: ...

    def forget_reward(self, method: MethodSettings) -> None:
        """Drops what it has learned about the value of states, as the reward is about to be replaced."""
