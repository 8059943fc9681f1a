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
    for part in request["messages"][-1]["content"]:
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


@contextmanager
def endpoint(reply, key=None):
    """Yields the server, with its `url` and its `requests`. `reply` returns the text, or the status of a failure."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send(200, {"data": [{"id": "judge"}]})

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            server.requests.append(request)
            text = reply(request) if request["model"] == "judge" else 404
            usage = {"prompt_tokens": 100, "completion_tokens": 5}
            if isinstance(text, int):
                self.send(text, {"error": {"message": "No."}})
            else:
                self.send(200, {"choices": [{"message": {"role": "assistant", "content": text}}], "usage": usage})

        def send(self, status, content):
            if key and (given := self.headers["authorization"]) != f"Bearer {key}":
                status, content = 401, {"error": {"message": f"Wrong key: {given}"}}
            body = json.dumps(content).encode()
            self.send_response(status)
            for header in {
                "content-type": "application/json",
                "content-length": len(body),
                "retry-after-ms": 1,
            }.items():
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
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
