"""Kills runs at random moments, and fills their disk: python -m experiments.kills [--kills N] [--disk DIR].

DIR is an empty file system of a few hundred MB, such as a tmpfs. Without one, a limit on the size of files stands in.
"""

import argparse
import multiprocessing
import os
import random
import resource
import shutil
import signal
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import torch
from safetensors.numpy import load_file

import prefrl
from experiments.record import write
from prefrl.feedback.archive import ARCHIVE_FILE, Archive
from prefrl.runs.directory import read_summary
from tests import tiny

_SHARE_OF_FULL_DISKS = 0.15
_SMALL = {"env.num_envs": 2, "agent.batch_size": 16, "steps": 640, "round_steps": 64, "reward.updates_per_label": 0.5}
_PPO = {**_SMALL, "agent": "ppo", "agent.n_steps": 16, "agent.n_epochs": 1}


async def unhurried(first: prefrl.Fragment, second: prefrl.Fragment) -> bool:
    time.sleep(0.01)
    return bool(first.observations[:, 0].sum() > second.observations[:, 0].sum())


def kinds(folder: Path) -> dict[str, tuple[str, dict[str, Any]]]:
    (folder / "prompts.txt").write_text("".join(f"Prompt {number}:\n" for number in range(10)))
    text = {"env.model": tiny.save(folder / "model"), "env.prompts": str(folder / "prompts.txt"), "steps": 900}
    text |= {"env.score": "tests.tiny.letters", "env.reply_tokens": 6, "env.num_envs": 2, "round_steps": 100}
    return {
        "ppo": ("pendulum", {**_PPO, "teacher": "mistake"}),
        "sac": ("pendulum", {**_SMALL, "method": "pebble", "agent.learning_starts": 32, "agent.gradient_steps": 1}),
        "text": ("prompts", {**text, "precision": "float32"}),
        "slow teacher": ("pendulum", {**_PPO, "teacher": unhurried, "learner": "classic"}),
    }


def _train(env: str, config: dict[str, Any], run_dir: Path) -> None:
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    common = {"labels": 24, "eval.episodes": 0, "threads": 1, "progress": False, "checkpoint.seconds": 0.2}
    prefrl.train(env, run_dir=run_dir, config={**common, **config})


def _labels(run_dir: Path) -> dict[str, float | None]:
    path = run_dir / ARCHIVE_FILE
    return {c.query.id: c.p_first for c in Archive(path)} if path.exists() else {}


def _weights(run_dir: Path) -> list[dict[str, bytes]]:
    files = sorted(x for x in run_dir.rglob("*.safetensors") if x.parent.name != "checkpoints")
    return [{name: x.tobytes() for name, x in load_file(file).items()} for file in files]


def _fill(disk: Path | None, pid: int | None) -> None:
    if disk is None:
        with suppress(psutil.NoSuchProcess):
            psutil.Process(pid).rlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        return
    with suppress(OSError), (disk / "ballast").open("wb", buffering=0) as file:
        while file.write(bytes(1 << 20)):
            pass


def survive(kind: tuple[str, dict[str, Any]], kills: int, folder: Path, disk: Path | None, seed: int) -> Counter[str]:
    """Makes one unbroken run, and then broken ones until there have been so many kills."""
    counts, rng, fork = Counter[str](), random.Random(seed), multiprocessing.get_context("fork").Process
    started = time.monotonic()
    _train(*kind, folder / "unbroken")
    seconds, expected = time.monotonic() - started, _weights(folder / "unbroken")
    while counts["kills"] < kills:
        run_dir, stored = (disk or folder) / "broken", dict[str, float | None]()
        while not read_summary(run_dir):
            job = fork(target=_train, args=(*kind, run_dir))
            job.start()
            job.join(rng.uniform(0.05, 0.7) * seconds if counts["kills"] < kills else None)
            if job.is_alive():
                if rng.random() < _SHARE_OF_FULL_DISKS:
                    _fill(disk, job.pid)
                    job.join(seconds / 2)
                    counts["with a full disk"] += 1
                job.kill()
                counts["kills"] += 1
            elif job.exitcode:
                raise RuntimeError(f"The run in {run_dir} failed to resume.")
            job.join()
            if disk:
                (disk / "ballast").unlink(missing_ok=True)
            stored, before = _labels(run_dir), stored
            counts["labels lost"] += len(before.items() - stored.items())
        counts["runs"] += 1
        counts["runs with all labels"] += len(stored) == len(_labels(folder / "unbroken"))
        counts["runs with the unbroken weights"] += _weights(run_dir) == expected
        shutil.rmtree(run_dir)
    shutil.rmtree(folder / "unbroken")
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--disk", type=Path)
    args = parser.parse_args()
    if args.disk and (os.listdir(args.disk) or shutil.disk_usage(args.disk).total > 1e9):
        parser.error("--disk will be filled up, so it must be empty and have less than 1 GB")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        own = kinds(Path(scratch))
        figures = {name: survive(x, args.kills // len(own), Path(scratch), args.disk, 0) for name, x in own.items()}
    write("kills", {**figures, "real_full_disk": bool(args.disk)})
