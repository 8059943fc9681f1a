import json
import os
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from prefrl.core import PLACES, Query
from prefrl.feedback.archive import ARCHIVE_FILE, Archive
from prefrl.feedback.kinds import Pairs
from prefrl.teachers.human.address import Address
from prefrl.teachers.human.server import serving
from prefrl.teachers.slow.clips import key_of
from prefrl.teachers.slow.query_queue import QueryQueue
from prefrl.video import write_video
from tests import toys
from tests.browser import PROGRAMS, launched

FAREWELL = "prefrl.teachers.human.server._FAREWELL_SECONDS"


@pytest.fixture(autouse=True)
def _without_farewell(monkeypatch):
    """A server stays up for a moment to tell its pages that it closes. The tests of that set the time themselves."""
    monkeypatch.setattr(FAREWELL, 0)


@pytest.fixture(scope="module", params=[pytest.param(x, marks=pytest.mark.xdist_group(x)) for x in PROGRAMS])
def browser(request):
    with launched(request.param) as running:
        yield running


@pytest.fixture
def office(tmp_path, monkeypatch):
    """Serves a queue of queries whose clips go from white, the first, to black."""
    stack = ExitStack()

    def open_with(count, overlap=0.0, lease_seconds=60, messages=None, repeat=0.0, kind=None, agent=None):
        kind = kind or Pairs()
        archive = Archive.create(tmp_path / ARCHIVE_FILE, toys.VECTORS)
        queue = QueryQueue(archive, kind, overlap, lease_seconds, repeat)
        sides = PLACES[: kind.clips]
        for side, shade, conversation in zip(
            sides, np.linspace(255, 0, kind.clips), messages or [None] * 8, strict=False
        ):
            write_video(tmp_path / f"{side}.mp4", np.full((6, 32, 48, 3), shade, np.uint8), 10)
            (tmp_path / f"{side}.json").write_text(json.dumps({"messages": conversation}))

        def post(number, fragments=None):
            fragments = fragments or [side for c in toys.comparisons(4, seed=number) for side in c.query.fragments]
            query = Query.of(fragments[: kind.clips], f"query {number}")
            for side in sides:
                source = tmp_path / f"{side}.{'json' if messages else 'mp4'}"
                os.link(source, queue.clips.stem(key_of(query.id), side).with_suffix(source.suffix))
            queue.post(query)

        for number in range(count):
            post(number)
        address = stack.enter_context(closing(Address(tmp_path, "127.0.0.1", 0, "port")))
        status = {"instructions": "Prefer <b>white</b>.", "state": "training", "budget": 99}
        status |= {"trained": False, "drawing": False}
        server = stack.enter_context(ExitStack())
        server.enter_context(serving(queue, address, lambda closing: status, agent))

        def serve_again():
            """Returns a second link to the same queue, on another port."""
            moved = stack.enter_context(closing(Address(tmp_path, "127.0.0.1", 0, "port")))
            stack.enter_context(serving(queue, moved, lambda closing: status))
            return moved.link

        served = {"link": address.link, "address": address, "server": server, "serve_again": serve_again}
        return SimpleNamespace(queue=queue, archive=archive, post=post, status=status, **served)

    with stack:
        yield open_with
        monkeypatch.setattr(FAREWELL, 0)


@pytest.fixture
def start():
    """Runs a command in a process of its own, and returns that and the link that it prints."""
    processes = []

    def run(line, **options):
        env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[3])}
        process = subprocess.Popen(
            [sys.executable, "-m", "prefrl", *line.split()], stdout=subprocess.PIPE, text=True, env=env, **options
        )
        processes.append(process)
        return process, next(line for line in process.stdout if line.startswith("Teach at")).split()[-1]

    yield run
    for process in processes:
        process.kill()
        process.wait()
        process.stdout.close()
