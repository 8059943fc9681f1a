"""The roles around `core.Agent`: what a user's agent provides, and what the recipes need of any agent."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from prefrl.agents.recorder import Recorder
from prefrl.core import Agent, Trajectory
from prefrl.formats.signature import Signature
from prefrl.formats.state import Checkpointed


class CustomAgent(Checkpointed, Protocol):
    """An agent of one's own. prefrl plays for it, scores the play with the reward model, and checkpoints it."""

    n_steps: int
    """The steps that each environment plays between two calls of `learn`."""

    def act(self, observations: Any, deterministic: bool) -> np.ndarray:
        """Returns an action for each of a batch of observations."""

    def learn(self, trajectories: Sequence[Trajectory]) -> None:
        """Learns from the latest play. Each trajectory has `learned_rewards`, and no true ones."""


class Policy(Protocol):
    """A model that can be played and saved, whichever library it comes from."""

    @property
    def model(self) -> Any:
        """The object that the user gets back as the agent."""

    def play(self, recorder: Recorder, seed: int, deterministic: bool) -> Generator[None, None, None]:
        """Yields after the reset and after each step, for ever. The model's training is not affected."""

    def save(self, signature: Signature, directory: Path) -> None: ...


@dataclass(frozen=True)
class Reset:
    """Starts an agent's values afresh. One with a replay buffer then makes so many updates before it plays on."""

    updates: int = 0


class ControlAgent(Agent, Protocol):
    """An agent that plays in a vector environment."""

    rollout_steps: int
    """The steps, over all environments, that it plays at a time."""

    @property
    def policy(self) -> Policy: ...

    def forget_reward(self, reset: Reset | None) -> None:
        """Is told that its reward is about to be replaced. Without `reset`, the values that it has learned stay."""
