"""Puts the people at the labelling page in the role of the teacher."""

from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prefrl.config.parts import HumanSettings
from prefrl.core import Teacher
from prefrl.feedback.answers import read_answers
from prefrl.teachers.human.address import PAGE_FILE, Address
from prefrl.teachers.roles import TeacherContext
from prefrl.teachers.slow.clips import Transcripts, Videos
from prefrl.teachers.slow.query_queue import QueryQueue
from prefrl.teachers.slow.relay import Relay
from prefrl.video import require_encoder


@dataclass
class Human:
    """The people at the page as the teacher. The settings are documented in `configs/teacher/human.yaml`."""

    settings: HumanSettings
    looks = True

    def prepare(self, directory: Path, stack: ExitStack) -> None:
        address = Address(directory, self.settings.host, self.settings.port, "teacher.port=N")
        self._address = stack.enter_context(closing(address))
        require_encoder("The labelling page", "web")

    def start(self, context: TeacherContext, stack: ExitStack) -> Teacher:
        from prefrl.teachers.human.server import serving

        settings, training, link = self.settings, context.training, self._address.link
        self._archive = context.archive
        self._queue = QueryQueue(
            context.archive, context.kind, settings.overlap, settings.lease_seconds, settings.repeat
        )
        illustrator = Videos(context.camera) if context.camera else Transcripts()
        # The link is printed once, before a tracker begins to copy the output, since its token is a secret.
        page_file = context.archive.path.with_name(PAGE_FILE)
        reminder = f"The run waits for answers. The page's link is above, and in {page_file}."
        relay = Relay(self._queue, illustrator, training, ahead=2, reminder=reminder)
        stack.enter_context(closing(relay))

        def status(closing: bool) -> dict[str, Any]:
            running = "paused" if training.must_wait() or training.is_over() else "training"
            state = ("finished" if training.has_finished() else "stopped") if closing else running
            return {
                "instructions": settings.instructions,
                "state": state,
                "trained": training.is_over(),
                "drawing": relay.is_drawing(),
                "budget": training.labels,
            }

        stack.enter_context(serving(self._queue, self._address, status))
        print(f"Teach at {link}", flush=True)
        return relay

    def stop_taking_answers(self, at_once: bool) -> bool:
        return self._queue.dismiss(at_once)

    def summary(self) -> dict[str, Any]:
        minutes = sum(answer.seconds or 0 for answer in read_answers(self._archive)) / 60
        return {"minutes": minutes, "teacher": {"labelled_by": "people", **self._queue.figures()}}
