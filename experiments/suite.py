"""Tasks by their id, with no settings: python -m experiments.suite [STUDY] [--jobs N] [--seeds N] [--teaching WORDS].

The rules of `prefrl/config/defaults.py` were tuned on the suite, the robots and the behaviours, with seeds from 100 up,
and never on the tasks of the other studies. `suite` needs box2d and the `mujoco` extra, `arms` the `metaworld` extra,
and `packages` minigrid, gymnasium-robotics and the `dmc` extra. Runs stay under runs/experiments, so a second call
resumes them.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from experiments import behaviours
from experiments.learning import random_return, run, run_all
from experiments.record import write

SUITE = (
    *("CartPole-v1", "Acrobot-v1", "MountainCar-v0", "LunarLander-v3", "FrozenLake-v1"),
    *("InvertedPendulum-v5", "Reacher-v5", "Hopper-v5", "Swimmer-v5", "HalfCheetah-v5"),
)
ROBOTS = {"Hopper-v5": 3_580, "Walker2d-v5": 5_668, "HalfCheetah-v5": 10_622, "Ant-v5": 4_892, "Swimmer-v5": 360}
"""The returns that count as 1. The first four are those of XQC (Palenicek et al. 2025) after 300,000 steps."""
ARMS = ("button-press", "drawer-open", "door-open")
PACKAGED = (
    "minigrid:MiniGrid-DoorKey-5x5-v0",
    "gymnasium_robotics:PointMaze_UMaze-v3",
    "shimmy:dm_control/finger-spin-v0",
)
_KEYS = ("true_return", "success_rate", "steps", "wall_s", "reward_hacking_at", "reward_failing_at", "commit")


@dataclass(frozen=True)
class Study:
    tasks: dict[str, str]
    """By name, the words of `prefrl train` that choose each task."""
    teachings: tuple[str, ...]
    score: Callable[[str, dict[str, Any]], float] | None = None
    """Turns a task's name and a run's summary into a number from 0 to 1."""


def by_id(names: Any) -> dict[str, str]:
    return {name: f"env=gym env.id={name}" for name in names}


def towards_threshold(name: str, summary: dict[str, Any]) -> float:
    """The score runs from 0, random play, to 1, the threshold that Gymnasium registers."""
    span = random_return(f"env=gym env.id={name}"), gym.spec(name).reward_threshold or np.nan
    return float(np.interp(summary["true_return"], span, (0, 1)))


STUDIES = {
    "suite": Study(
        by_id(SUITE), ("labels=500 teacher=mistake", "labels=100 teacher=mistake", "reward=true"), towards_threshold
    ),
    "robots": Study(
        by_id(ROBOTS),
        ("labels=500 teacher=mistake", "reward=true"),
        lambda name, summary: float(np.interp(summary["true_return"], (0, ROBOTS[name]), (0, 1))),
    ),
    "behaviours": Study(
        {name: behaviours.task_line(name) for name in behaviours.SUITE},
        ("labels=100 teacher=noisy", "labels=100 teacher=noisy feedback=strength", "reward=true"),
        lambda name, summary: behaviours.score(name, summary["true_return"]),
    ),
    "arms": Study(
        {name: f"env=metaworld env.task={name}" for name in ARMS},
        ("labels=200 teacher=mistake",),
        lambda name, summary: summary["success_rate"],
    ),
    "packages": Study(by_id(PACKAGED), ("labels=500 teacher=mistake", "reward=true")),
    "games": Study(
        {game: f"env=atari env.game={game}" for game in ("boxing", "freeway")},
        ("labels=3000 teacher=mistake", "reward=true"),
    ),
}


def measure(study: Study, teaching: str, seeds: range, jobs: int) -> dict[str, Any]:
    lines = {name: f"{task} {teaching}" for name, task in study.tasks.items()}
    run_all([(line, seed) for seed in seeds for line in lines.values()], jobs)
    rows: dict[str, Any] = {}
    for name, line in lines.items():
        summaries = [run(line, seed, jobs) for seed in seeds]
        row = rows[name] = {key: [summary.get(key) for summary in summaries] for key in _KEYS}
        if study.score:
            row["scores"] = [study.score(name, summary) for summary in summaries]
        else:
            row["random_return"] = [random_return(study.tasks[name])]
    mean = np.mean([row["scores"] for row in rows.values()]) if study.score else None
    return {"seeds": list(seeds), "mean_score": mean, **rows}


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m experiments.suite", description=__doc__)
    parser.add_argument("study", nargs="?", choices=STUDIES, default="suite")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--seeds", type=int, default=3, help="how many, counted from 0")
    parser.add_argument("--teaching", action="append", help="in the place of the study's own, as in reward=true")
    args = parser.parse_args()
    chosen = STUDIES[args.study]
    for words in args.teaching or chosen.teachings:
        write(args.study, {words: measure(chosen, words, range(args.seeds), args.jobs)}, keep_others=True)
