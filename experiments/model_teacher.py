"""A model as the teacher: python -m experiments.model_teacher STUDY [key=value ...].

`speed` and `ball` have a stand-in endpoint on loopback. In the first, each reply takes a second and a tenth of the
calls fail. The second judges `env=demo` from the frames alone. `real` asks the model that its keys name about that.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import prefrl
from experiments.record import train, write
from prefrl.feedback.answers import read_replies
from prefrl.feedback.archive import ARCHIVE_FILE, Archive
from prefrl.teachers.model.verdicts import read_verdict
from tests.teachers.endpoint import endpoint, judging, near_the_blue_spot

LABELS, CONCURRENCY = 200, 16
SPOT = [0.85, -0.85]


def asking(url: str) -> list[str]:
    return ["env=demo", "teacher=model", f"teacher.base_url={url}", "teacher.model=judge"]


def speed(folder: Path) -> dict[str, Any]:
    calls: list[tuple[float, float]] = []
    rng = random.Random(0)

    def reply(request: dict[str, Any]) -> int | str:
        started = time.monotonic()
        time.sleep(1)
        calls.append((started, time.monotonic()))
        return rng.choice([429, 500]) if rng.random() < 0.1 else rng.choice(["Answer: A", "Answer: B"])

    work = f"labels={LABELS} teacher.concurrency={CONCURRENCY} teacher.repeat=0 max_pending=128 schedule.initial=0.1"
    work += " schedule.until=0.2 teacher.lead=0.8 steps=61440"
    with endpoint(reply) as server:
        summary, rounds = train([*asking(server.url), *work.split()], folder / "whole")
    starts, ends = np.array(calls).T
    waiting = [line["steps"] for line in rounds if line["labels"] < LABELS]
    figures = {"labels": summary["labels"], "calls": len(calls), "serial_s": float((ends - starts).sum())}
    figures |= {"concurrent_s": ends.max() - starts.min(), "steps_trained_meanwhile": waiting[-1] - waiting[0]}

    with endpoint(reply) as server:
        arguments = [*asking(server.url), *work.split()]
        job = subprocess.Popen([sys.executable, "-m", "prefrl", "train", *arguments, f"run_dir={folder / 'killed'}"])
        while len(server.requests) < LABELS // 2 and job.poll() is None:
            time.sleep(0.01)
        job.kill()
        job.wait()
    stored = len(Archive(folder / "killed" / ARCHIVE_FILE))
    with endpoint(lambda request: rng.choice(["Answer: A", "Answer: B"])) as server:
        summary, _ = train([*asking(server.url), *work.split()], folder / "killed")
    figures |= {"stored_at_the_kill": stored, "asked_after_it": len(server.requests), "in_all": summary["labels"]}
    return {"share_of_serial": figures["concurrent_s"] / figures["serial_s"], **figures}


def ball(folder: Path) -> dict[str, Any]:
    distances = []
    for seed in range(3):
        with endpoint(judging(near_the_blue_spot)) as server:
            train([*asking(server.url), f"seed={seed}"], folder / str(seed))
        agent, env, ends = prefrl.load_agent(folder / str(seed)), gym.make("prefrl.envs.gym:prefrl/Ball-v0"), []
        for episode in range(20):
            place = env.reset(seed=episode)[0]
            for _ in range(60):
                place = env.step(agent.predict(place, deterministic=True)[0])[0]
            ends.append(np.linalg.norm(place - SPOT))
        distances.append(float(np.mean(ends)))
    return {"final_distance_to_the_spot": distances, "radius_of_the_spot": 0.24, "width_of_the_table": 2}


def real(folder: Path, settings: list[str]) -> dict[str, Any]:
    """The task has no reward of its own, so the truth is the ball's summed distance from the blue spot."""
    command = [sys.executable, "-m", "prefrl", "train", "env=demo", "teacher=model", *settings, f"run_dir={folder}"]
    status = subprocess.run(command).returncode
    archive = Archive(folder / ARCHIVE_FILE)
    replies, labels, right = read_replies(archive), list(archive), []
    for comparison in (x for x in labels if x.p_first in (0, 1)):
        first, second = (np.linalg.norm(x.observations[1:] - SPOT, axis=1).sum() for x in comparison.query.open())
        right.append(bool((first < second) == comparison.p_first))
    return {
        "settings": [x for x in settings if not x.startswith("teacher.base_url=")],
        "exit_status": status,
        "pairs": len({x.id for x in replies}),
        "first_replies": Counter(str(x.readable and read_verdict(x.text)) for x in replies if not x.follow_up),
        "follow_ups": Counter(str(x.readable and read_verdict(x.text)) for x in replies if x.follow_up),
        "labels": len(labels),
        "labels_for_a_side": len(right),
        "of_those_right": sum(right),
        "commonest_replies": Counter(x.text.strip()[:80] for x in replies).most_common(8),
    }


if __name__ == "__main__":
    studies = {"speed": speed, "ball": ball, "real": lambda folder: real(folder, args.settings)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("settings", nargs="*", help="for `real`: teacher.base_url=URL teacher.model=NAME and others")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        write(f"model_teacher_{args.study}", studies[args.study](Path(scratch)))
