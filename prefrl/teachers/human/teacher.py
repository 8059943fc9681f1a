"""Puts the people at the labelling page in the role of the teacher."""

import math
import tempfile
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prefrl.config.parts import HumanSettings
from prefrl.core import Fragment, Teacher
from prefrl.feedback.answers import read_answers
from prefrl.teachers.human.address import Address
from prefrl.teachers.roles import Ongoing, TeacherContext
from prefrl.teachers.slow.clips import MEDIA_TYPES, Transcripts, Videos
from prefrl.teachers.slow.query_queue import QueryQueue, Refusal
from prefrl.teachers.slow.relay import Relay
from prefrl.video import require_encoder

_GONE_SECONDS = 60
"""A person who has not answered for this long counts as gone."""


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
        reminder = f"The run waits for answers. The page's link is above, and in {self._address.path}."
        ongoing = training if isinstance(training, Ongoing) else None
        relay = Relay(self._queue, illustrator, training, ahead=math.inf, reminder=reminder)
        stack.enter_context(closing(relay))
        if ongoing:
            self._queue.set_asking(ongoing.asking)
            ongoing.pace = self._pace

        def status(closing: bool) -> dict[str, Any]:
            running = "paused" if training.must_wait() or training.is_over() else "training"
            state = ("finished" if training.has_finished() else "stopped") if closing else running
            return {
                "instructions": settings.instructions,
                "state": state,
                "trained": training.is_over(),
                "drawing": relay.is_drawing(),
                "budget": training.labels,
                "judging": context.judging,
                **({**ongoing.outlook(), "watchable": ongoing.latest_play is not None} if ongoing else {}),
            }

        agent = _Pupil(ongoing, self._queue, relay) if ongoing else None
        stack.enter_context(serving(self._queue, self._address, status, agent))
        print(f"Teach at {link}", flush=True)
        return relay

    def _pace(self) -> float | None:
        return self._queue.pace() if time.monotonic() - self._queue.answered_at < _GONE_SECONDS else None

    def stop_taking_answers(self, at_once: bool) -> bool:
        return self._queue.dismiss(at_once)

    def summary(self) -> dict[str, Any]:
        minutes = sum(answer.seconds or 0 for answer in read_answers(self._archive)) / 60
        teacher = {"labelled_by": "people", **self._queue.figures(), "ended_the_asking": not self._queue.asking}
        return {"minutes": minutes, "teacher": teacher}


@dataclass(frozen=True)
class _Pupil:
    """The agent that is being taught, as far as people can reach it from the page."""

    training: Ongoing
    queue: QueryQueue
    relay: Relay

    def show(self) -> tuple[bytes, str]:
        if (play := self.training.latest_play) is None:
            raise Refusal(404, "The agent has played nothing that can be shown.")
        with tempfile.TemporaryDirectory() as folder:
            self.relay.draw_first(Fragment.copy_of(play), Path(folder, "present"))
            (clip,) = Path(folder).iterdir()
            return clip.read_bytes(), MEDIA_TYPES[clip.suffix]

    def set_asking(self, asking: bool) -> None:
        if not (asking or self.queue.figures()["labels"]):
            raise Refusal(409, "There is no answer yet to learn from. To give up, stop the run.")
        if asking and self.training.is_over():
            raise Refusal(410, "Training is over. “prefrl teach” asks further questions once the run has finished.")
        self.training.set_asking(asking)
        self.queue.set_asking(asking)
