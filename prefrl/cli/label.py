"""`prefrl label`."""

import argparse
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from prefrl.config.parts import HumanSettings
from prefrl.config.sections import TrainSettings
from prefrl.errors import UsageError
from prefrl.feedback.archive import ARCHIVE_FILE, Archive
from prefrl.runs.directory import read_settings, read_summary
from prefrl.runs.lock import locked
from prefrl.teachers.human.address import PAGE_FILE, Address


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("prefrl label", description="Serves the open queries of a stopped run.")
    parser.add_argument("run_dir", type=Path)
    parser.add_argument("--host", help="default: the run's teacher.host")
    parser.add_argument("--port", type=int, help="default: that of the run's link")
    args = parser.parse_args(arguments)

    settings = read_settings(args.run_dir)
    if not isinstance(settings, TrainSettings) or not isinstance(teacher := settings.teacher, HumanSettings):
        raise UsageError(f"{args.run_dir} was not trained with teacher=human, so it has no clips to show.")
    if not 0 <= (args.port or 0) <= 65_535:
        raise UsageError(f"--port must lie between 0 and 65535; got {args.port}.")
    host = args.host or teacher.host
    advice = f"While it trains, it serves the page itself: the link is in {PAGE_FILE} there."
    with locked(args.run_dir, advice), closing(Address(args.run_dir, host, args.port, "--port")) as address:
        from prefrl.feedback.kinds import build_kind
        from prefrl.teachers.human.server import serving
        from prefrl.teachers.slow.query_queue import QueryQueue

        finished = read_summary(args.run_dir) is not None
        state = "finished" if finished else "stopped"
        status = {"instructions": teacher.instructions, "state": state, "budget": settings.labels}
        status |= {"trained": finished, "drawing": False}
        archive = Archive(args.run_dir / ARCHIVE_FILE)
        kind, before = build_kind(settings.feedback), archive.labels()
        queue = QueryQueue(archive, kind, teacher.overlap, teacher.lease_seconds, teacher.repeat)
        with _until_signalled() as signalled, serving(queue, address, lambda closing: status):
            count = queue.figures()["open"]
            waiting = "1 query is" if count == 1 else f"{count} queries are"
            print(f"The run is {state}, and {waiting} open. Ctrl-C stops serving.")
            print(f"Teach at {address.link}", flush=True)
            while not signalled:
                time.sleep(0.1)
    after = archive.labels()
    new, undone = len(after.keys() - before), len(before.keys() - after)
    changed = sum(before[key] != after[key] for key in before.keys() & after.keys())
    print(f"Stored {new} new labels, changed {changed} and took back {undone}.")
    if after != before:
        print(
            f"The run learns no more, but `prefrl teach {args.run_dir} labels=0` trains it further on them."
            if finished
            else "The run uses them when it resumes."
        )


@contextmanager
def _until_signalled() -> Iterator[list[int]]:
    """Yields the signals that have arrived. A script's background jobs inherit SIGINT as ignored, so it is set too."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM)
    previous = {number: signal.signal(number, lambda number, _: received.append(number)) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
