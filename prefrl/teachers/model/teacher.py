"""Asks a model to judge the fragments of a query."""

from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import Any

from prefrl.config.parts import ModelSettings
from prefrl.core import PLACES, Marks, Query, Teacher
from prefrl.errors import UsageError, missing_extra
from prefrl.feedback.answers import Reply, ReplyBook, read_replies, reply_totals
from prefrl.teachers.model.prompt import follow_up, messages
from prefrl.teachers.model.soundness import Soundness
from prefrl.teachers.model.verdicts import UNSURE, is_pairs, marks_of, verdict_of
from prefrl.teachers.roles import TeacherContext
from prefrl.teachers.slow.clips import Clips
from prefrl.teachers.slow.query_queue import Ticket
from prefrl.teachers.slow.workers import Unjudged, Workers


@dataclass
class Model:
    """A model as the teacher. The settings are documented in `configs/teacher/model.yaml`."""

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
        settings, self._archive, self._kind = self.settings, context.archive, context.kind
        self._replies, self._clips = ReplyBook(context.archive), Clips(context.archive.path.parent)
        earlier = [
            (x.id, self._favourite(verdict)) for x in read_replies(context.archive) if (verdict := self._verdict(x))
        ]
        self._soundness = Soundness(str(settings.model), settings.both_ways, earlier)
        self._frame_size = settings.frame_size if context.camera else 0
        self._workers = Workers(self._judge, str(settings.model), settings, context, stack)
        return self._workers.relay

    def summary(self) -> dict[str, Any]:
        totals = {**reply_totals(read_replies(self._archive)), "doubt": self._soundness.doubt()}
        return {"teacher": {"labelled_by": "model", **self._workers.figures(), **totals}}

    def _judge(self, query: Query, ticket: Ticket) -> Marks | None:
        for side, fragment in zip(PLACES, query.fragments, strict=False):
            if fragment.frames is not None:
                self._clips.write_strip(ticket.key, side, fragment.frames)
        marks = self._marks(query, ticket)
        if marks is None or not self.settings.both_ways or len(marks) == 1:
            return marks
        other = self._marks(query, replace(ticket, first_on_left=not ticket.first_on_left))
        if other in (None, marks):
            return other
        return (0.5, 0.5) if is_pairs(self._kind) else tuple(map(fmean, zip(marks, other or (), strict=True)))

    def _marks(self, query: Query, ticket: Ticket) -> Marks | None:
        """Asks the model for a query's marks. A reply without a verdict is followed by one request for it alone."""
        from prefrl.teachers.model.endpoint import Declined

        settings, kind, clips = self.settings, self._kind, len(query.fragments)
        said, cause = messages(settings.instructions, ticket.turned(query.fragments), kind, self._frame_size), ""
        earlier_tokens = 0
        for again in (False, True):
            if not (reply := self._replies.find(query.id, ticket.first_on_left, ticket.repeat, again)):
                try:
                    got = self._endpoint.complete(said, earlier_tokens)
                except Declined as error:
                    self._soundness.unjudged(str(error), declined=True)
                    raise Unjudged from None
                asked = query.id, ticket.first_on_left, ticket.repeat, str(settings.model)
                verdict = None if got.cut_by else verdict_of(got.text, kind)
                readable = verdict == UNSURE or bool(verdict and marks_of(verdict, kind, clips))
                reply = Reply(*asked, got.text, readable, got.prompt_tokens, got.completion_tokens, again)
                self._replies.add(reply)
                cause = f"The last reply ends in {got.text[-200:]!r}."
                cause += f" It was cut off, with the finish_reason {got.cut_by!r}." if got.cut_by else ""
            if verdict := self._verdict(reply):
                self._soundness.judged(query.id, self._favourite(verdict))
                return (marks := marks_of(verdict, kind, clips)) and ticket.turned(marks)
            said, earlier_tokens = [*said, *follow_up(reply.text, kind, clips)], reply.prompt_tokens
        if cause:  # Otherwise the replies are from before the run was resumed, perhaps with other settings.
            self._soundness.unjudged(cause, declined=False)
        raise Unjudged

    def _verdict(self, reply: Reply) -> str | None:
        return verdict_of(reply.text, self._kind) if reply.readable else None

    def _favourite(self, verdict: str) -> str:
        """Returns the place that a verdict puts first. One that prefers no place, as a rating does, counts as a tie."""
        return verdict if is_pairs(self._kind) or verdict == UNSURE else verdict[0] if ">" in verdict else "tie"
