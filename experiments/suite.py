"""Tasks by their id, with no settings: python -m experiments.suite [suite | robots | packages | games] [--jobs N].

The rules of `prefrl/config/defaults.py` were tuned on the suite and the robots, with seeds from 100 up, and never on the
tasks of the other two studies. `suite` needs box2d and the `mujoco` extra, and `packages` needs minigrid, gymnasium-robotics and the
`dmc` extra. Runs stay under runs/experiments, so a second call resumes them.
"""

import argparse
from typing import Any

import gymnasium as gym
import numpy as np

from experiments.learning import random_return, run, run_all
from experiments.record import write

SUITE = (
    *("CartPole-v1", "Acrobot-v1", "MountainCar-v0", "LunarLander-v3", "FrozenLake-v1"),
    *("InvertedPendulum-v5", "Reacher-v5", "Hopper-v5", "Swimmer-v5", "HalfCheetah-v5"),
)
TEACHINGS = {"labels=500 teacher=mistake": range(3), "labels=100 teacher=mistake": range(1), "reward=true": range(1)}
ROBOTS = {"Hopper-v5": 3_580, "Walker2d-v5": 5_668, "HalfCheetah-v5": 10_622, "Ant-v5": 4_892, "Swimmer-v5": 360}
"""The returns that count as 1. The first four are those of XQC (Palenicek et al. 2025) after 300,000 steps."""
_PACKAGED = (
    "minigrid:MiniGrid-DoorKey-5x5-v0",
    "gymnasium_robotics:PointMaze_UMaze-v3",
    "shimmy:dm_control/finger-spin-v0",
)
UNSEEN = {
    "packages": {f"env=gym env.id={name}": "labels=500 teacher=mistake" for name in _PACKAGED},
    "games": {f"env=atari env.game={game}": "labels=3000 teacher=mistake" for game in ("boxing", "freeway")},
}


def figures(setting: str, seeds: range, jobs: int) -> dict[str, Any]:
    summaries = [run(setting, seed, jobs) for seed in seeds]
    keys = ("true_return", "steps", "wall_s", "reward_hacking_at", "reward_failing_at", "commit")
    return {key: [summary.get(key) for summary in summaries] for key in keys}


def suite(jobs: int) -> None:
    """A score runs from 0, random play, to 1, the threshold that Gymnasium registers, and is clipped to that range."""
    lines = {(name, teaching): f"env=gym env.id={name} {teaching}" for teaching in TEACHINGS for name in SUITE}
    run_all([(line, seed) for seed in range(3) for (_, own), line in lines.items() if seed in TEACHINGS[own]], jobs)
    ranges = {name: (random_return(f"env=gym env.id={name}"), gym.spec(name).reward_threshold) for name in SUITE}
    results: dict[str, Any] = {teaching: {} for teaching in TEACHINGS}
    for (name, teaching), line in lines.items():
        own = results[teaching][name] = figures(line, TEACHINGS[teaching], jobs)
        own["score"] = np.interp(own["true_return"], ranges[name], (0, 1)).mean()
    means = {teaching: np.mean([own["score"] for own in results[teaching].values()]) for teaching in TEACHINGS}
    write("suite", {"mean_scores": means, "ranges": ranges, **results})


def robots(jobs: int, seeds: range) -> None:
    """A score is the return over the robot's reference, and at most 1."""
    teachings = ("reward=true", "labels=500 teacher=mistake")
    lines = {(name, teaching): f"env=gym env.id={name} {teaching}" for teaching in teachings for name in ROBOTS}
    run_all([(line, seed) for seed in seeds for line in lines.values()], jobs)
    results: dict[str, Any] = {teaching: {} for teaching in teachings}
    for (name, teaching), line in lines.items():
        row = results[teaching][name] = figures(line, seeds, jobs)
        row["score"] = np.interp(row["true_return"], (0, ROBOTS[name]), (0, 1)).mean()
    means = {teaching: np.mean([row["score"] for row in results[teaching].values()]) for teaching in teachings}
    write("robots", {"seeds": list(seeds), "mean_scores": means, **results})


def unseen(study: str, jobs: int) -> None:
    lines = [f"{task} {own}" for task, teaching in UNSEEN[study].items() for own in (teaching, "reward=true")]
    run_all([(line, 0) for line in lines], jobs)
    chance = {task: random_return(task) for task in UNSEEN[study]}
    write(study, {"random_return": chance, **{line: figures(line, range(1), jobs) for line in lines}})


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m experiments.suite", description=__doc__)
    parser.add_argument("study", nargs="?", choices=["suite", "robots", *UNSEEN], default="suite")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--seeds", type=int, default=3, help="of the robots, counted from 0")
    args = parser.parse_args()
    if args.study in UNSEEN:
        unseen(args.study, args.jobs)
    elif args.study == "robots":
        robots(args.jobs, range(args.seeds))
    else:
        suite(args.jobs)
