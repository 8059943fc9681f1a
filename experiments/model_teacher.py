"""A model as the teacher, with a stand-in endpoint on loopback: python -m experiments.model_teacher STUDY.

`speed` has each reply take a second and a tenth of the calls fail. `ball` judges `env=demo` from the frames alone.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import prefrl
from experiments.record import train, write
from prefrl.data.archive import ARCHIVE_FILE, Archive
from tests.teachers.endpoint import endpoint, judging, near_the_blue_spot

LABELS, CONCURRENCY = 200, 16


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
    with endpoint(lambda request: "Answer: A") as server:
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
            ends.append(np.linalg.norm(place - [0.85, -0.85]))
        distances.append(float(np.mean(ends)))
    return {"final_distance_to_the_spot": distances, "radius_of_the_spot": 0.24, "width_of_the_table": 2}


if __name__ == "__main__":
    studies = {"speed": speed, "ball": ball}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    name = parser.parse_args().study
    with tempfile.TemporaryDirectory() as scratch:
        write(f"model_teacher_{name}", studies[name](Path(scratch)))
