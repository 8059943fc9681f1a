"""What a teacher may need beyond `core.Teacher`. A recipe asks for a role, and never for a class."""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

from prefrl.config.parts import HumanSettings
from prefrl.teachers.human.query_queue import QueryQueue
from prefrl.teachers.human.teacher import Illustrator, Training


@runtime_checkable
class Simulating(Protocol):
    """A teacher that judges by the true reward. A task without one is refused before the run starts."""

    needs_true_reward: bool


@runtime_checkable
class PageTeacher(Protocol):
    """A teacher whose answers come through the labelling page, which archives them as they arrive."""

    settings: HumanSettings

    def attach(
        self, queue: QueryQueue, illustrator: Illustrator, training: Training, on_pause: Callable[[], None]
    ) -> None: ...

    def close(self) -> None: ...
