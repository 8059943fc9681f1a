"""What a recipe hands to a run. Every part is whole, and nothing has been written yet."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from prefrl.core import Agent, Candidates, RewardModel, Selector, Teacher
from prefrl.envs.camera import Renderer
from prefrl.feedback.dataset import Dataset
from prefrl.feedback.kinds import Kind
from prefrl.feedback.sources import Source
from prefrl.formats.signature import Signature
from prefrl.loop import Budget
from prefrl.queries.demos import Demos
from prefrl.runs.alarms import Alarm
from prefrl.teachers.roles import SlowTeacher


@dataclass(frozen=True, kw_only=True)
class Labelling:
    """Where a run's comparisons come from."""

    signature: Signature
    kind: Kind
    teacher: Teacher | SlowTeacher
    selector: Selector
    candidates: Candidates
    dataset: Dataset
    imported: Source | None
    """The comparisons that the run is given beforehand, unless its archive has them already."""
    wait_seconds: float
    demos: Demos | None = None
    camera: Renderer | None = None


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """The agent that a run trains, as far as the run measures and keeps it."""

    model: Any
    """The object that the user gets back as the agent."""
    save: Callable[[Path], None]
    evaluate: Callable[[], dict[str, Any]]
    """Returns entries for the summary, `true_returns` among them."""
    evaluate_every: int | None
    returns: Collection[float] | None
    """A live view of the true returns of recent episodes, if the task has any."""
    figures: Callable[[], Mapping[str, float | None]]
    """Returns further metrics."""
    end_play: Callable[[], None] = lambda: None
    """Closes the environments of training."""
    terminates: bool = False
    """Whether some episodes are known to end by themselves."""
    untrained_return: Callable[[], float] | None = None
    """For a baseline, it measures the return that counts as 0 in a report. It is called after the final evaluation."""


@dataclass(frozen=True, kw_only=True)
class Parts:
    agent: Agent
    reward: RewardModel
    budget: Budget
    labelling: Labelling
    outcome: Outcome
    alarms: Mapping[str, Alarm] = field(default_factory=dict)
    """The alarms, by name, that the recipe adds to those of every run."""
