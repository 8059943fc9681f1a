"""What a teacher may need beyond `core.Teacher`. A recipe asks for a role, and never for a class."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from prefrl.config.parts import SlowSettings
from prefrl.core import Query, Teacher, Trajectory
from prefrl.envs.camera import Renderer
from prefrl.feedback.archive import Archive
from prefrl.feedback.kinds import Kind


class Training(Protocol):
    """The run, as far as the answers of a slow teacher bear on it."""

    labels: int
    """The number of labels that the run wants in all."""
    ended: bool
    """Whether the run has left its loop."""

    def is_over(self) -> bool:
        """Returns whether the agent has played its last round. The run may still evaluate it, and wait for answers."""

    def catch_up(self, open_queries: Sequence[Query]) -> None:
        """Takes note of what has changed in the archive since the last checkpoint."""

    def reopen(self, query: Query) -> None:
        """Forgets the answer to a query, if it has been counted."""

    def withdraw(self, query_id: str) -> None:
        """Stops waiting for the answer to a query."""

    def must_wait(self) -> bool:
        """Returns whether the run is too far ahead of its labels to go on."""

    def has_finished(self) -> bool:
        """Returns whether the run has written its summary."""

    def say(self, message: str) -> None: ...


@runtime_checkable
class Ongoing(Training, Protocol):
    """A run whose agent learns while people answer. They can watch it, plan by it, and end its asking."""

    asking: bool
    """Whether further queries are wanted. It is False once somebody has said that the agent is good enough."""
    latest_play: Trajectory | None
    """What the agent did last, if that can be shown."""
    pace: Callable[[], float | None]
    """The teacher sets it. It returns the seconds that an answer takes, or None while nobody is answering."""

    def set_asking(self, asking: bool) -> None: ...

    def outlook(self) -> dict[str, Any]:
        """Returns `due`, `next_sitting` and `seconds_left`, as the page's API gives them."""


@dataclass(frozen=True)
class TeacherContext:
    """What a slow teacher gets from its run."""

    archive: Archive
    kind: Kind
    camera: Renderer | None
    """It is None for text, and for a teacher who does not look."""
    training: Training
    judging: bool = False
    """Whether the queries rate finished agents, so that nothing trains meanwhile."""


@runtime_checkable
class SlowTeacher(Protocol):
    """A teacher who answers beside the training, and archives each answer as it arrives."""

    @property
    def settings(self) -> SlowSettings: ...

    @property
    def looks(self) -> bool:
        """Whether it needs pictures of the fragments."""

    def prepare(self, directory: Path, stack: ExitStack) -> None:
        """Refuses whatever can be known to fail, before the run has written anything."""

    def start(self, context: TeacherContext, stack: ExitStack) -> Teacher:
        """Begins to take queries, and returns the teacher for the loop."""

    def summary(self) -> dict[str, Any]:
        """Returns the entries that it adds to the run's summary."""


@runtime_checkable
class Attended(Protocol):
    """A slow teacher with people at their screens, who may be in the middle of an answer when the run would end."""

    def stop_taking_answers(self, at_once: bool) -> bool:
        """Returns False while the run must wait for somebody. Once it has returned True, no label changes."""
