"""Where the page listens, and the secret in its link. A run keeps both, so the link survives restarts."""

import errno
import json
import logging
import secrets
import socket
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from prefrl.errors import UsageError, missing_extra
from prefrl.formats.storage import check_format, replacing

logger = logging.getLogger(__name__)

PAGE_FILE = "page.json"
EVERY_INTERFACE = ("0.0.0.0", "::")
_FORMAT = {"format": "prefrl-page", "version": 1}
_USUAL_PORT = 8765


class Address:
    """Takes the port at once, and writes nothing before `remember`. `option` names the port's setting."""

    def __init__(self, run_dir: Path, host: str, port: int | None, option: str) -> None:
        if not (find_spec("starlette") and find_spec("uvicorn")):
            raise missing_extra("The labelling page", "web")
        self.host, self.path, stored = host, run_dir / PAGE_FILE, {}
        with suppress(FileNotFoundError, NotADirectoryError, json.JSONDecodeError):
            stored = json.loads(self.path.read_text())
            check_format(self.path, stored, "page", 1)
        self.token: str = stored.get("token") or secrets.token_urlsafe(18)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        for candidate in [stored.get("port", _USUAL_PORT), 0] if port is None else [port]:
            try:
                self.socket = socket.create_server((host, candidate), family=family)
                break
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise UsageError(f"Cannot serve the page on {host}, port {candidate}: {error.strerror}.") from None
        else:
            raise UsageError(f"Port {port} is busy. Choose another with {option}, or leave that out.")
        self.port: int = self.socket.getsockname()[1]
        self._moved = port is None and stored.get("port", self.port) != self.port

    @property
    def link(self) -> str:
        name = socket.gethostname() if self.host in EVERY_INTERFACE else self.host
        return f"http://{f'[{name}]' if ':' in name else name}:{self.port}/?token={self.token}"

    def remember(self) -> None:
        if self._moved:
            logger.warning("The port of the earlier link is busy, so the link has changed.")
        with replacing(self.path) as partial:
            partial.chmod(0o600)
            partial.write_text(json.dumps({**_FORMAT, "link": self.link, "token": self.token, "port": self.port}))

    def close(self) -> None:
        self.socket.close()
