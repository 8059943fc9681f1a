"""Asks a model to compare two fragments."""

import logging
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from prefrl.config.parts import ModelSettings
from prefrl.core import Query, Teacher
from prefrl.data.replies import Reply, ReplyBook
from prefrl.errors import UsageError, missing_extra
from prefrl.teachers.model.prompt import messages, read_verdict
from prefrl.teachers.roles import Lesson
from prefrl.teachers.slow.query_queue import Ticket
from prefrl.teachers.slow.workers import Workers

logger = logging.getLogger(__name__)


@dataclass
class Model:
    """The settings are documented in `configs/teacher/model.yaml`."""

    settings: ModelSettings
    looks = True

    def __post_init__(self) -> None:
        if not (self.settings.base_url and self.settings.model):
            raise UsageError(
                "teacher=model needs an endpoint and a model's name there, as in "
                "teacher.base_url=http://localhost:8000/v1 teacher.model=NAME."
            )
        if not find_spec("openai"):
            raise missing_extra("teacher=model", "model")
        self._warned = False

    def prepare(self, directory: Path, stack: ExitStack) -> None:
        from prefrl.teachers.model.endpoint import Endpoint

        self._endpoint = stack.enter_context(closing(Endpoint(self.settings)))
        self._endpoint.check()

    def start(self, lesson: Lesson, stack: ExitStack) -> Teacher:
        self._replies = ReplyBook(lesson.archive)
        self._workers = Workers(self._judge, str(self.settings.model), self.settings, lesson, stack)
        return self._workers.relay

    def summary(self) -> dict[str, Any]:
        return {"teacher": {"labelled_by": "model", **self._workers.figures(), **self._replies.totals()}}

    def _judge(self, query: Query, ticket: Ticket) -> float | None:
        label = self._ask(query, ticket)
        if label is None or not self.settings.both_ways:
            return label
        other = self._ask(query, replace(ticket, first_on_left=not ticket.first_on_left))
        return other if other in (None, label) else 0.5

    def _ask(self, query: Query, ticket: Ticket) -> float | None:
        own, text = self.settings, self._replies.find(query.id, ticket.first_on_left, ticket.repeat)
        if text is None:
            left, right = (getattr(query, ticket.side(place)) for place in ("left", "right"))
            completion = self._endpoint.complete(messages(own.instructions, left, right, own.frame_size))
            text, readable = completion.text, read_verdict(completion.text)[0]
            asked: Any = {"id": query.id, "first_on_left": ticket.first_on_left, "repeat": ticket.repeat}
            self._replies.add(Reply(**asked, model=str(own.model), readable=readable, **vars(completion)))
            if not (readable or self._warned):
                self._warned = True
                logger.warning("This reply ends in no verdict. It and any others count as skips: %r", text[-200:])
        return ticket.turned(read_verdict(text)[1])
