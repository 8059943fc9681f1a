"""Asks a model to compare two fragments."""

from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from prefrl.config.parts import ModelSettings
from prefrl.core import Query, Teacher
from prefrl.errors import UsageError, missing_extra
from prefrl.feedback.replies import Reply, ReplyBook, read_replies, reply_totals
from prefrl.teachers.model.prompt import follow_up, messages
from prefrl.teachers.model.soundness import Soundness
from prefrl.teachers.model.verdicts import P_A, read_verdict
from prefrl.teachers.roles import TeacherContext
from prefrl.teachers.slow.clips import SIDES, Clips
from prefrl.teachers.slow.query_queue import Ticket
from prefrl.teachers.slow.workers import Unjudged, Workers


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

    def prepare(self, directory: Path, stack: ExitStack) -> None:
        from prefrl.teachers.model.endpoint import Endpoint

        self._endpoint = stack.enter_context(closing(Endpoint(self.settings)))
        self._endpoint.check()

    def start(self, context: TeacherContext, stack: ExitStack) -> Teacher:
        own, self._archive = self.settings, context.archive
        self._replies, self._clips = ReplyBook(context.archive), Clips(context.archive.path.parent)
        earlier = [(x.id, verdict) for x in read_replies(context.archive) if (verdict := _verdict(x))]
        self._soundness = Soundness(str(own.model), own.both_ways, earlier)
        self._frame_size = own.frame_size if context.camera else 0
        self._workers = Workers(self._judge, str(own.model), own, context, stack)
        return self._workers.relay

    def dismiss(self) -> bool:
        return True

    def summary(self) -> dict[str, Any]:
        totals = {**reply_totals(read_replies(self._archive)), "doubt": self._soundness.doubt()}
        return {"teacher": {"labelled_by": "model", **self._workers.figures(), **totals}}

    def _judge(self, query: Query, ticket: Ticket) -> float | None:
        for side in SIDES:
            if (frames := getattr(query, side).frames) is not None:
                self._clips.write_strip(ticket.key, side, frames)
        label = self._label(query, ticket)
        if label is None or not self.settings.both_ways:
            return label
        other = self._label(query, replace(ticket, first_on_left=not ticket.first_on_left))
        return other if other in (None, label) else 0.5

    def _label(self, query: Query, ticket: Ticket) -> float | None:
        """Returns `p_first`. A reply without a verdict is followed by one request for the verdict alone."""
        from prefrl.teachers.model.endpoint import Declined

        own = self.settings
        left, right = (getattr(query, ticket.side(place)) for place in ("left", "right"))
        said, cause = messages(own.instructions, left, right, self._frame_size), ""
        for again in (False, True):
            if not (reply := self._replies.find(query.id, ticket.first_on_left, ticket.repeat, again)):
                try:
                    got = self._endpoint.complete(said)
                except Declined as error:
                    self._soundness.unjudged(f"The service refused it: {error}", declined=True)
                    raise Unjudged from None
                asked = query.id, ticket.first_on_left, ticket.repeat, str(own.model)
                readable = not got.cut_by and bool(read_verdict(got.text))
                reply = Reply(*asked, got.text, readable, got.prompt_tokens, got.completion_tokens, again)
                self._replies.add(reply)
                cause = f"The last reply ends in {got.text[-200:]!r}."
                cause += f" It was cut off, with the finish_reason {got.cut_by!r}." if got.cut_by else ""
            if verdict := _verdict(reply):
                self._soundness.judged(query.id, verdict)
                return ticket.turned(P_A[verdict])
            said = [*said, *follow_up(reply.text)]
        if cause:  # Otherwise the replies are from before the run was resumed, perhaps with other settings.
            self._soundness.unjudged(cause, declined=False)
        raise Unjudged


def _verdict(reply: Reply) -> str | None:
    return read_verdict(reply.text) if reply.readable else None
