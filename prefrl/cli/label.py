"""`prefrl label`."""

import argparse
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from prefrl.config.parts import HumanSettings
from prefrl.config.sections import TrainSettings, validated
from prefrl.data.archive import ARCHIVE_FILE, Archive
from prefrl.errors import UsageError
from prefrl.runs.directory import read_settings
from prefrl.runs.lock import locked
from prefrl.teachers.human.address import PAGE_FILE, Address
from prefrl.teachers.human.query_queue import QueryQueue


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("prefrl label", description="Serves the open queries of a stopped run.")
    parser.add_argument("run_dir", type=Path)
    parser.add_argument("--host", help="default: the run's teacher.host")
    parser.add_argument("--port", type=int, help="default: that of the run's link")
    args = parser.parse_args(arguments)

    settings = read_settings(args.run_dir)
    if not isinstance(settings, TrainSettings) or "lease_seconds" not in (saved := settings.teacher.as_dict()):
        raise UsageError(f"{args.run_dir} was not trained with teacher=human, so it has no clips to show.")
    teacher = validated(HumanSettings, {**saved, "host": args.host or saved["host"], "port": args.port}, "teacher")
    status = {"instructions": teacher.instructions, "state": "stopped", "budget": settings.labels}
    advice = f"While it trains, it serves the page itself: the link is in {PAGE_FILE} there."
    with locked(args.run_dir, advice), closing(Address(args.run_dir, teacher.host, args.port, "--port")) as address:
        from prefrl.teachers.human.server import serving

        queue = QueryQueue(Archive(args.run_dir / ARCHIVE_FILE), teacher.overlap, teacher.lease_seconds)
        before = queue.figures()
        with serving(queue, address, lambda: status), suppress(KeyboardInterrupt):
            print(f"{before['open']} pairs are open. Ctrl-C stops serving.\nTeach at {address.link}", flush=True)
            while True:
                time.sleep(3600)
    print(f"Stored {queue.figures()['labels'] - before['labels']} new labels. The run uses them when it resumes.")
