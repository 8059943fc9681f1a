"""What the tasks that ship reach: python -m experiments.learning STUDY... [--jobs N].

Runs stay under runs/experiments, so a second call resumes them. Delete that folder after changing the code. In a Slurm
array, each task makes its share of the runs, and one more call outside the array then writes the results.
"""

import argparse
import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from experiments.record import parsed, write
from prefrl import cli
from prefrl.compute.hardware import available_cpus
from prefrl.envs.task import build_task
from prefrl.envs.watch import Watch
from prefrl.report.statistics import stratified_iqm
from prefrl.runs.directory import read_summary


@dataclass(frozen=True)
class Study:
    settings: list[str]
    seeds: range
    """Seeds from 100 up are for tuning."""
    baseline: str | None = None
    """Returns are also given from 0, a random policy, to 1, its mean, if that is higher."""

    @property
    def runs(self) -> dict[str, range]:
        """The seeds of each setting."""
        baseline = {self.baseline: self.seeds} if self.baseline else {}
        return dict.fromkeys(self.settings, self.seeds) | baseline


def beside_true(task: str, teaching: str = "") -> Study:
    return Study([f"{task} {teaching}".strip()], range(1), f"{task} reward=true")


SEALS = ("cartpole", "mountaincar", "halfcheetah", "hopper", "walker", "swimmer", "ant")
GAMES = ("pong_sticky", "breakout", "qbert", "seaquest", "spaceinvaders", "beamrider", "enduro")
STUDIES = {
    "readme": Study(["env=gym env.id=CartPole-v1 labels=200 steps=50_000"], range(10)),
    "pendulum": Study(["env=pendulum labels=30"], range(1)),
    **{name: Study([f"env={name} eval.episodes=16"], range(1)) for name in (*SEALS, "humanoid")},
    "walker-walk": Study(["env=dmc env.task=walker-walk labels=100 eval.episodes=16"], range(1)),
    "button-press": beside_true("env=metaworld env.task=button-press", "labels=1000"),
    "pong": Study(["env=pong"], range(1)),
    **{game: beside_true(f"env={game}") for game in GAMES},
    "sentiment": Study(["env=sentiment"], range(2, 5)),
    "dialogue": Study(["env=dialogue"], range(1)),
}
KEYS = (
    *("true_return", "success_rate", "steps", "labels", "teacher_error_estimate", "wall_s", "threads"),
    *("reward_hacking_at", "commit"),
)
TEXT_KEYS = ("starting_return", "kl", "distinct_bigrams", "starting_distinct_bigrams", "samples")


def folder_of(setting: str, seed: int) -> Path:
    return Path("runs/experiments", re.sub(r"[ /:]", "-", setting).replace("=", "_"), str(seed))


def run(setting: str, seed: int, jobs: int) -> dict[str, Any]:
    if not read_summary(folder := folder_of(setting, seed)):
        threads = max(1, available_cpus() // jobs) if jobs > 1 else "null"
        cli.main(
            ["train", *setting.split(), f"seed={seed}", f"threads={threads}", f"run_dir={folder}", "progress=false"]
        )
    return read_summary(folder) or {}


def run_all(runs: list[tuple[str, int]], jobs: int) -> None:
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        for job in [pool.submit(run, setting, seed, jobs) for setting, seed in runs]:
            job.result()


@cache
def random_return(setting: str) -> float:
    """Over the first episode of each of 50 environments."""
    returns: dict[int, float] = {}
    with closing(Watch(build_task(parsed(setting).env).make(50, "evaluate"))) as env:
        env.reset(seed=0)
        env.action_space.seed(0)
        while len(returns) < env.num_envs:
            env.step(env.action_space.sample())
            returns = env.finished | returns
    return float(np.mean(list(returns.values())))


def record(name: str, jobs: int) -> None:
    study = STUDIES[name]
    summaries = {x: [run(x, seed, jobs) for seed in seeds] for x, seeds in study.runs.items()}
    keys = [key for key in (*KEYS, *TEXT_KEYS) if key in summaries[study.settings[0]][0]]
    figures: dict[str, Any] = {x: {key: [y.get(key) for y in own] for key in keys} for x, own in summaries.items()}
    if study.baseline:
        low = figures["random_return"] = random_return(study.baseline)
        high = np.mean(figures[study.baseline]["true_return"])
        for setting in study.settings if high > low else ():
            scores = (np.array(figures[setting]["true_return"]) - low) / (high - low)
            figures[setting]["normalised_mean"] = scores.mean()
            figures[setting]["normalised_iqm"], *figures[setting]["bootstrap_95"] = stratified_iqm([scores])
    write(name, {"seeds": list(study.seeds), **figures, "jobs": jobs})


def main() -> None:
    parser = argparse.ArgumentParser("python -m experiments.learning", description=__doc__)
    parser.add_argument("studies", nargs="+", choices=STUDIES)
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time; times mean something only at 1")
    args = parser.parse_args()
    names = args.studies
    runs = sorted({(x, seed) for name in names for x, seeds in STUDIES[name].runs.items() for seed in seeds})
    tasks = int(os.environ.get("SLURM_ARRAY_TASK_COUNT", 0))
    if tasks:
        runs = runs[int(os.environ["SLURM_ARRAY_TASK_ID"]) % tasks :: tasks]
    run_all(runs, args.jobs)
    for name in () if tasks else names:
        record(name, args.jobs)


if __name__ == "__main__":
    main()
