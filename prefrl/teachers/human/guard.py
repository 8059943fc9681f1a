"""Who may talk to the server."""

import html
import ipaddress
import secrets
import socket
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from prefrl.teachers.human.address import EVERY_INTERFACE, PAGE_FILE, Address
from prefrl.teachers.slow.query_queue import Refusal

_REFUSAL_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark"><title>prefrl</title><link rel="icon" href="data:,">
<body style="max-width: 32em; margin: 15vh auto; padding: 0 16px; font: 16px/1.45 system-ui, sans-serif">
<h1 style="font-size: 20px">This link does not open the labelling page</h1><p>{}</p></body></html>"""


def refuse(request: Request, error: Exception) -> Response:
    """Answers a script in JSON, and somebody who has opened a link with a page."""
    status = getattr(error, "status", None) or getattr(error, "status_code", 500)
    message = getattr(error, "detail", None) or str(error)
    if request.scope["path"].startswith("/api/"):
        return JSONResponse({"error": message}, status)
    return HTMLResponse(_REFUSAL_PAGE.format(html.escape(message, quote=False)), status)


class Guard:
    """Checks the Host, the Origin and the token of every request, whatever its route."""

    def __init__(self, app: ASGIApp, address: Address) -> None:
        self._app, self._token = app, address.token.encode()
        self._names = {"localhost", address.host.lower()}
        if address.host in EVERY_INTERFACE:
            self._names |= {socket.gethostname().lower(), socket.getfqdn().lower()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        refusal = self._check(request)
        await (refuse(request, refusal) if refusal else self._app)(scope, receive, send)

    def _check(self, request: Request) -> Refusal | None:
        host = request.headers.get("host", "")
        if not self._is_ours(host):
            return Refusal(
                403, f"The page is not served under the name {host[:80]!r}. Use the link that the run printed."
            )
        if request.headers.get("origin", f"http://{host}") not in (f"http://{host}", f"https://{host}"):
            return Refusal(403, "Requests from other sites are refused.")
        token = request.query_params.get("token") or request.headers.get("authorization", "").removeprefix("Bearer ")
        if not secrets.compare_digest(token.encode(), self._token):
            advice = f"Use the whole link that the run printed, which is also in its {PAGE_FILE}. Each run has its own."
            return Refusal(401, f"The token is missing or wrong. {advice}")
        return None

    def _is_ours(self, host: str) -> bool:
        """Accepts any port, for tunnels, and any numeric address, since only a name can be rebound by another site."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._names or bool(ipaddress.ip_address(name))
        except ValueError:
            return False
