"""A stand-in for a chat endpoint, on loopback."""

import base64
import io
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from PIL import Image


def clips(request):
    """Returns the frames of clip A and of clip B."""
    sides = []
    for part in request["messages"][1]["content"][:-1]:
        if part["type"] == "text":
            sides.append([])
        else:
            picture = base64.b64decode(part["image_url"]["url"].partition(",")[2])
            sides[-1].append(np.array(Image.open(io.BytesIO(picture))))
    return sides


def judging(score):
    """Returns a model that prefers the clip with the higher score."""

    def reply(request):
        a, b = map(score, clips(request))
        return f"Let me look.\nAnswer: {'tie' if a == b else 'A' if a > b else 'B'}"

    return reply


def near_the_blue_spot(frames):
    def centre(frame, colour):
        return np.argwhere(np.abs(frame.astype(int) - colour).sum(axis=2) < 20).mean(axis=0)

    return -np.mean([np.linalg.norm(centre(x, (28, 32, 40)) - centre(x, (52, 120, 220))) for x in frames])


def said(content, finish_reason="stop"):
    choice = {"message": {"role": "assistant", "content": content}, "finish_reason": finish_reason}
    return 200, {"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 5}}


@contextmanager
def endpoint(reply, key=None, probed=lambda: "OK"):
    """Yields the server, with its `url`, and the `requests` and `paths` of the calls about pairs.

    `reply` returns the text, the status of a failure, or (status, body) with any headers. `probed` answers other calls,
    unless the server's `judges_all` is set.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send(*server.listing)

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            if about_a_pair := len(request["messages"]) > 1 or server.judges_all:
                server.requests.append(request)
                server.paths.append(self.path)
            own = 404 if request["model"] != "judge" else reply(request) if about_a_pair else probed()
            own = (own, {"error": {"message": "No."}}) if isinstance(own, int) else own
            self.send(*own if isinstance(own, tuple) else said(own))

        def send(self, status, content, headers=None):
            if key and (given := self.headers["authorization"]) != f"Bearer {key}":
                status, content = 401, {"error": {"message": f"Wrong key: {given}"}}
            body = content if isinstance(content, bytes) else json.dumps(content).encode()
            self.send_response(status)
            usual = {"content-type": "application/json", "content-length": len(body)}
            for header in (usual | (headers or {"retry-after-ms": 1})).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

        def handle_error(self, *_):
            """A client that has timed out or was killed is no error."""

    with Server(("127.0.0.1", 0), Handler) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}/v1", []
        server.judges_all = False
        server.paths, server.listing = [], (200, {"data": [{"id": "judge"}]})
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
