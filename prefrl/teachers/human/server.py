"""The JSON API, and the page that is built on it. `docs/people.md` describes the routes."""

import base64
import hashlib
import json
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from prefrl.errors import TrainingError, UsageError
from prefrl.teachers.human.address import Address
from prefrl.teachers.human.clips import MEDIA_TYPES
from prefrl.teachers.human.guard import Guard, refuse
from prefrl.teachers.human.query_queue import CHOICES, QueryQueue, Refusal, Ticket

MAX_BODY_BYTES = 4096
_PLACES = ("left", "right")
_HEADERS = [("cache-control", "no-store"), ("referrer-policy", "same-origin"), ("x-content-type-options", "nosniff")]
_FIELDS: dict[str, tuple[str, Callable[[Any], object]]] = {
    "author": ("1 to 64 printable characters", lambda x: isinstance(x, str) and 0 < len(x) <= 64 and x.isprintable()),
    "id": ("a string", lambda x: isinstance(x, str)),
    "choice": (f"one of {', '.join(CHOICES)}", lambda x: isinstance(x, str) and x in CHOICES),
    "holding": ("a list of ids", lambda x: isinstance(x, list) and all(isinstance(item, str) for item in x)),
}


@contextmanager
def serving(queue: QueryQueue, address: Address, status: Callable[[], Mapping[str, Any]]) -> Iterator[None]:
    """Serves from a thread. `status` adds what the run knows to the queue's figures."""
    app = Guard(_Api(queue, address.token, status).app, address)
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
        server.should_exit = True
        thread.join()


class _Api:
    def __init__(self, queue: QueryQueue, token: str, status: Callable[[], Mapping[str, Any]]) -> None:
        self._queue, self._token, self._run = queue, token, status
        page = _page()
        self.app = Starlette(
            routes=[
                Route("/", lambda _: page),
                Route("/api/status", lambda _: JSONResponse(self._status())),
                Route("/api/clips/{id}/{place}", self._clip),
                self._post("/api/next", self._next, {"author"}, {"holding"}),
                self._post("/api/answer", self._answer, {"author", "id", "choice"}, set()),
                self._post("/api/undo", self._undo, {"author"}, {"id"}),
            ],
            exception_handlers=dict.fromkeys([Refusal, HTTPException, TrainingError, UsageError], refuse),
        )

    def _post(self, path: str, handle: Callable[..., Any], needed: set[str], optional: set[str]) -> Route:
        async def endpoint(request: Request) -> Response:
            fields = await _fields(request, needed, optional)
            return JSONResponse(await run_in_threadpool(lambda: {**handle(**fields), "status": self._status()}))

        return Route(path, endpoint, methods=["POST"])

    def _status(self) -> dict[str, Any]:
        return {**self._run(), **self._queue.figures()}

    def _next(self, author: str, holding: tuple[str, ...] = ()) -> dict[str, Any]:
        ticket = self._queue.lease(author, holding)
        return {"pair": ticket and self._pair(ticket)}

    def _answer(self, author: str, id: str, choice: str) -> dict[str, Any]:
        return {"repeated": not self._queue.answer(id, author, choice)}

    def _undo(self, author: str, id: str | None = None) -> dict[str, Any]:
        return {"pair": self._pair(self._queue.undo(author, id))}

    def _pair(self, ticket: Ticket) -> dict[str, str]:
        return {"id": str(ticket), **{x: f"/api/clips/{ticket}/{x}?token={self._token}" for x in _PLACES}}

    def _clip(self, request: Request) -> Response:
        if request.path_params["place"] not in _PLACES:
            raise Refusal(404, "A pair has a left and a right clip.")
        path = self._queue.clip(request.path_params["id"], request.path_params["place"])
        return FileResponse(path, media_type=MEDIA_TYPES[path.suffix])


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
    return fields


def _page() -> HTMLResponse:
    """Returns the page as one response, so that only it needs the token. Nothing else may run in it, or frame it."""
    html, style, script = (Path(__file__).with_name(f"page.{x}").read_text("utf-8") for x in ("html", "css", "js"))
    style_hash, script_hash = (base64.b64encode(hashlib.sha256(x.encode()).digest()).decode() for x in (style, script))
    policy = (
        f"default-src 'none'; style-src 'sha256-{style_hash}'; script-src 'sha256-{script_hash}'; "
        "connect-src 'self'; media-src blob:; img-src data:; frame-ancestors 'none'"
    )
    html = html.replace("<style>", f"<style>{style}").replace("<script>", f"<script>{script}")
    return HTMLResponse(html, headers={"content-security-policy": policy})
