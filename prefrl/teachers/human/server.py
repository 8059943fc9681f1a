"""The JSON API, and the page that is built on it. `docs/people.md` describes the routes."""

import base64
import hashlib
import json
import logging
import math
import threading
import time
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from prefrl.core import Marks
from prefrl.errors import TrainingError, UsageError
from prefrl.feedback.kinds.kind import LETTERS
from prefrl.teachers.human.address import Address
from prefrl.teachers.human.guard import Guard, refuse
from prefrl.teachers.slow.clips import MEDIA_TYPES
from prefrl.teachers.slow.query_queue import QueryQueue, Refusal, Ticket

logger = logging.getLogger(__name__)

MAX_BODY_BYTES = 4096
_SKIP = "skip"
Status = Callable[[bool], Mapping[str, Any]]
"""Returns what the run adds to the queue's figures. It is told whether the server is about to close."""
_FAREWELL_SECONDS = 1.5
"""The seconds for which the server stays up to say that it is closing. An open page asks once a second."""
_HEADERS = [("cache-control", "no-store"), ("referrer-policy", "same-origin"), ("x-content-type-options", "nosniff")]
_NAME = ("1 to 64 printable characters", lambda x: isinstance(x, str) and _is_name(_tidy(x)))
_IDS = ("a list of ids", lambda x: isinstance(x, list) and all(isinstance(item, str) for item in x))
_FIELDS: dict[str, tuple[str, Callable[[Any], object]]] = {
    "author": _NAME,
    "name": _NAME,
    "id": ("a string", lambda x: isinstance(x, str)),
    "choice": ("one that the kind of answer reads", lambda x: True),
    "holding": _IDS,
    "showing": _IDS,
    "asking": ("true or false", lambda x: isinstance(x, bool)),
}
_WITHOUT_AGENT = {"due": None, "next_sitting": None, "seconds_left": None, "watchable": False, "judging": False}
"""The entries of the status that stand unless the run gives them."""
_SCRIPTS = "answering.js", "person.js", "player.js", "telling.js", "dialogs.js", "page.js"


class Learning(Protocol):
    """An agent that learns while the page is open."""

    def show(self) -> tuple[bytes, str]:
        """Returns a clip of its latest play, and the clip's media type."""

    def set_asking(self, asking: bool) -> None: ...


def _tidy(name: str) -> str:
    """Gives a name one spelling, whichever kind of space or accent it was typed with."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def _is_name(name: str) -> bool:
    return 0 < len(name) <= 64 and not {"Cc", "Cs"} & set(map(unicodedata.category, name))


@contextmanager
def serving(queue: QueryQueue, address: Address, status: Status, agent: Learning | None = None) -> Iterator[None]:
    """Serves from a thread. Before it closes, any page that is open has time to learn why."""
    api = _Api(queue, address.token, status, agent)
    app = Guard(api.app, address)
    options: dict[str, Any] = {"lifespan": "off", "ws": "none", "http": "h11", "proxy_headers": False}
    config = uvicorn.Config(
        app, log_config=None, log_level="error", headers=_HEADERS, timeout_graceful_shutdown=2, **options
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([address.socket],), name="page", daemon=True)
    address.remember()
    thread.start()
    try:
        yield
    finally:
        api.closing = True
        time.sleep(_FAREWELL_SECONDS if time.monotonic() - api.last_request < _FAREWELL_SECONDS else 0)
        server.should_exit = True
        thread.join()


class _Api:
    def __init__(self, queue: QueryQueue, token: str, status: Status, agent: Learning | None) -> None:
        self._queue, self._token, self._run, self._agent = queue, token, status, agent
        self.closing, self.last_request = False, -math.inf
        kind, page = queue.kind, _page()
        choices = [[name, choice.caption] for name, choice in kind.choices.items()]
        ties = (name for name, (marks, _) in kind.choices.items() if len(set(marks)) == 1 < len(marks))
        self._feedback = {"kind": kind.name, "keep": kind.keep, "choices": choices, "tie": next(ties, None)}
        self.app = Starlette(
            routes=[
                Route("/", lambda _: page),
                Route("/api/status", lambda _: JSONResponse(self._status())),
                Route("/api/people", lambda _: JSONResponse({"people": queue.people()})),
                Route("/api/clips/{id}/{place}", self._clip),
                self._post("/api/next", self._next, {"author"}, {"holding", "showing"}),
                self._post("/api/hold", self._hold, {"author", "holding"}, {"showing"}),
                self._post("/api/leave", self._leave, {"author"}, set()),
                self._post("/api/rename", self._rename, {"author", "name"}, set()),
                self._post("/api/answer", self._answer, {"author", "id", "choice"}, set()),
                self._post("/api/undo", self._undo, {"author"}, {"id"}),
                self._post("/api/later", self._later, {"author", "id"}, set()),
                self._post("/api/recent", self._recent, {"author"}, set()),
                self._post("/api/asking", self._set_asking, {"author", "asking"}, set()),
                Route("/api/present", self._present),
            ],
            exception_handlers=dict.fromkeys([Refusal, HTTPException, TrainingError, UsageError], refuse),
        )

    def _post(self, path: str, handle: Callable[..., Any], needed: set[str], optional: set[str]) -> Route:
        def reply(fields: dict[str, Any]) -> dict[str, Any]:
            result, recent = handle(**fields), self._queue.recent(fields["author"])
            return {**result, "last": str(recent[0][0]) if recent else None, "status": self._status()}

        async def endpoint(request: Request) -> Response:
            return JSONResponse(await run_in_threadpool(reply, await _fields(request, needed, optional)))

        return Route(path, endpoint, methods=["POST"])

    def _status(self) -> dict[str, Any]:
        self.last_request = time.monotonic()
        figures = {**self._queue.figures(), "on_screens": self._queue.watched(), "ended": self._queue.dismissed}
        figures |= {"pace": self._queue.pace(), "asking": self._queue.asking, "feedback": self._feedback}
        return {**_WITHOUT_AGENT, **self._run(self.closing), **figures, "closing": self.closing}

    def _next(self, author: str, holding: Sequence[str] = (), showing: list[str] | None = None) -> dict[str, Any]:
        while ticket := self._queue.lease(author, holding, showing):
            if self._queue.clips.are_whole(ticket.key, self._queue.sides(ticket)):
                break
            logger.warning("A clip of the query %s is missing or damaged, so that query is passed over.", ticket.key)
            self._queue.pass_over(ticket)
        return {"pair": ticket and self._pair(ticket), **self._hold(author, holding, showing)}

    def _hold(self, author: str, holding: Sequence[str], showing: list[str] | None = None) -> dict[str, Any]:
        return {"held": self._queue.renew(author, holding, showing)}

    def _leave(self, author: str) -> dict[str, Any]:
        self._queue.leave(author)
        return {}

    def _rename(self, author: str, name: str) -> dict[str, Any]:
        self._queue.rename(author, name)
        return {"name": name}

    def _answer(self, author: str, id: str, choice: str | int) -> dict[str, Any]:
        ticket, kind = self._queue.ticket(id), self._queue.kind
        clips = len(self._queue.sides(ticket))
        if not (marks := kind.read(str(choice), clips)) and choice != _SKIP:
            known = f"one of {', '.join(kind.choices)}," if kind.choices else f"{kind.explain(clips)}, or"
            raise Refusal(400, f"'choice' must be {known} {_SKIP}; got {choice!r:.80}.")
        return {"repeated": not self._queue.answer(ticket, author, marks and ticket.turned(marks))}

    def _undo(self, author: str, id: str | None = None) -> dict[str, Any]:
        if self.closing:
            raise Refusal(410, "The run is closing and could not show that query again, so the answer stands.")
        ticket, marks = self._queue.undo(author, None if id is None else self._queue.ticket(id))
        return {"pair": self._pair(ticket), "choice": self._choice(ticket, marks)}

    def _later(self, author: str, id: str) -> dict[str, Any]:
        self._queue.put_off(self._queue.ticket(id), author)
        return {}

    def _recent(self, author: str) -> dict[str, Any]:
        answers = [
            {"pair": self._pair(ticket), "choice": self._choice(ticket, x.marks), "answered_at": x.answered_at}
            for ticket, x in self._queue.recent(author)
        ]
        return {"answers": answers}

    def _set_asking(self, author: str, asking: bool) -> dict[str, Any]:
        self._learning().set_asking(asking)
        return {}

    def _present(self, request: Request) -> Response:
        content, media_type = self._learning().show()
        return Response(content, media_type=media_type)

    def _learning(self) -> Learning:
        if not self._agent or self.closing or self._queue.dismissed:
            raise Refusal(410, "No agent is learning behind this page now.")
        return self._agent

    def _choice(self, ticket: Ticket, marks: Marks | None) -> str:
        return self._queue.kind.write(ticket.turned(marks)) if marks else _SKIP

    def _pair(self, ticket: Ticket) -> dict[str, Any]:
        places = _places(len(self._queue.sides(ticket)))
        clips = [f"/api/clips/{ticket}/{place}?token={self._token}" for place in places]
        by_place = dict(zip(places, clips, strict=True))
        return {"id": str(ticket), "clips": clips, "endings": self._queue.endings(ticket), **by_place}

    def _clip(self, request: Request) -> Response:
        ticket, place = self._queue.ticket(request.path_params["id"]), request.path_params["place"]
        sides = self._queue.sides(ticket)
        if place not in (places := _places(len(sides))):
            raise Refusal(404, f"This query has the clips {' and '.join(places)}.")
        if not (path := self._queue.clips.find(ticket.key, sides[places.index(place)])):
            raise Refusal(404, "The clip is missing from clips/ in the run directory, so its query is passed over.")
        return FileResponse(path, media_type=MEDIA_TYPES[path.suffix])


def _places(clips: int) -> list[str]:
    return ["left", "right"] if clips == 2 else [*LETTERS[:clips]]


async def _fields(request: Request, needed: set[str], optional: set[str]) -> dict[str, Any]:
    body = b""
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise Refusal(413, f"A request's body may have at most {MAX_BODY_BYTES} bytes.")
        fields = json.loads(body)
    except (ValueError, RecursionError, ClientDisconnect):
        fields = None
    if not isinstance(fields, dict):
        raise Refusal(400, "The body must be a JSON object.")
    for name in sorted(needed - fields.keys()):
        raise Refusal(400, f"The field '{name}' is missing.")
    for name, value in fields.items():
        if name not in needed | optional:
            raise Refusal(400, f"There is no field {name!r} here, only {', '.join(sorted(needed | optional))}.")
        if not _FIELDS[name][1](value):
            raise Refusal(400, f"'{name}' must be {_FIELDS[name][0]}; got {value!r:.80}.")
    return {name: _tidy(value) if _FIELDS[name] is _NAME else value for name, value in fields.items()}


def _page() -> HTMLResponse:
    """Returns the page as one response, so that only it needs the token. Nothing else may run in it, or frame it."""
    names = "page.html", "page.css", *_SCRIPTS
    html, style, *scripts = (Path(__file__).with_name(name).read_text("utf-8") for name in names)
    script = "".join(scripts)
    style_hash, script_hash = (base64.b64encode(hashlib.sha256(x.encode()).digest()).decode() for x in (style, script))
    policy = (
        f"default-src 'none'; style-src 'sha256-{style_hash}'; script-src 'sha256-{script_hash}'; "
        "connect-src 'self'; media-src blob:; img-src data:; frame-ancestors 'none'"
    )
    html = html.replace("<style>", f"<style>{style}").replace("<script>", f"<script>{script}")
    return HTMLResponse(html, headers={"content-security-policy": policy})
