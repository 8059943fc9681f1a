"""People who answer from a thread, beside a run in the test's own process."""

import json
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from examples.scripted import call

SMALL = {"env.horizon": 30, "fragment_length": 4, "teacher.port": 0}
SMALL |= {"agent": "ppo", "agent.n_steps": 16, "agent.n_epochs": 1, "reward.members": 1, "reward.updates_per_label": 1}
ARCHIVE = Path("run/labels.sqlite")


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def link_of_run():
    """Returns the link of the run in `run`, once that is served."""

    def served():
        with suppress(OSError):
            link = json.loads(Path("run/page.json").read_text())["link"]
            return call(link, "status") and link

    return wait_for(served)


def status_once(link, condition):
    return wait_for(lambda: condition(status := call(link, "status")) and status)


def answer_left(link, count, **screen):
    for _ in range(count):
        pair = wait_for(lambda: call(link, "next", author="a", **screen)["pair"])
        call(link, "answer", author="a", id=pair["id"], choice="left")


@contextmanager
def attended(person, then=None):
    """Calls `person(link)` beside the block, and then sends the signal `then`. A person who fails stops the run."""
    over = threading.Event()

    def sit():
        number = signal.SIGTERM
        try:
            result, number = person(link_of_run()), then
            return result
        finally:
            if number and not over.is_set():
                os.kill(os.getpid(), number)

    previous = signal.signal(signal.SIGTERM, lambda *_: None)
    with ThreadPoolExecutor(1) as pool:
        sitting = pool.submit(sit)
        try:
            yield sitting
        finally:
            over.set()
            sitting.exception()
            signal.signal(signal.SIGTERM, previous)
            sitting.result()
