"""What a run needs of an agent and its task, whether that is control or text."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from torch import nn

from prefrl.core import Agent, Candidates, Trajectory
from prefrl.envs.watch import Tally
from prefrl.signature import Signature
from prefrl.teachers.human.teacher import Illustrator


@dataclass(frozen=True)
class Given:
    """What the caller brings. Its objects take the place of what the config describes."""

    model: BaseAlgorithm | None = None
    network: nn.Module | None = None
    teacher: Any = None
    cpus: int | None = None
    """This job's share, where several run at once."""


@dataclass(frozen=True)
class Arena:
    signature: Signature
    has_reward: bool
    centre: bool
    """Whether the mean reward may be subtracted."""
    lengths: tuple[int, int]
    """Of the shortest and the longest fragment."""
    rollout_steps: int
    first_steps: int
    """That must be played before a fragment can be cut."""
    threads: int
    model: Any
    """What the user gets back as the agent."""
    play: Candidates
    tally: Tally
    figures: Callable[[], dict[str, float]]
    """Further metrics."""
    illustrator: Illustrator | None
    agent: Callable[[int, list[Trajectory]], Agent]
    """From the run's steps and the demonstrations."""
    save: Callable[[Path], None]
    evaluate: Callable[[], dict[str, Any]]
    """Entries for the summary, `true_returns` among them."""
