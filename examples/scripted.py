"""A teacher that sees only the served clips: python examples/scripted.py LINK.

It wants CartPole's cart on the left, which the environment does not reward.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import urljoin, urlsplit
from urllib.request import urlopen

import imageio_ffmpeg
import numpy as np


def call(link: str, route: str, **fields: Any) -> Any:
    body = json.dumps(fields).encode() if fields else None
    with urlopen(urljoin(link, f"/api/{route}?{urlsplit(link).query}"), body, timeout=30) as response:
        return json.load(response)


def watch(link: str, address: str) -> np.ndarray:
    """(frames, height, width, 3)."""
    with urlopen(urljoin(link, address), timeout=30) as response, tempfile.NamedTemporaryFile() as file:
        file.write(response.read())
        file.flush()
        reader = imageio_ffmpeg.read_frames(file.name)
        width, height = next(reader)["size"]
        return np.stack([np.frombuffer(frame, np.uint8).reshape(height, width, 3) for frame in reader])


def cart_on_the_left(clip: np.ndarray) -> float:
    """Minus the mean distance, in pixels, from the black cart to the middle of the left half."""
    columns = [np.flatnonzero(frame[308].max(axis=1) < 60) for frame in clip]
    on_track = clip[:, 0, 0, 2] > 235  # Otherwise the picture is red.
    return -float(np.mean([abs(x.mean() - 150) if seen else 600 for x, seen in zip(columns, on_track, strict=True)]))


def teach(link: str, score: Callable[[np.ndarray], float], until: int | None = None, seconds: float = 0) -> None:
    """Answers until the run has `until` labels, by default all of them, and takes `seconds` over each."""
    status = call(link, "status")
    while status["labels"] < (until or status["budget"]):
        reply = call(link, "next", author="script")
        status, pair = reply["status"], reply["pair"]
        if pair is None:
            if status["state"] in ("stopped", "finished") and not status["open"]:
                return
            time.sleep(0.1)
            continue
        left, right = (score(watch(link, pair[side])) for side in ("left", "right"))
        choice = "tie" if left == right else "left" if left > right else "right"
        time.sleep(seconds)
        status = call(link, "answer", author="script", id=pair["id"], choice=choice)["status"]


if __name__ == "__main__":
    teach(sys.argv[1], cart_on_the_left)
