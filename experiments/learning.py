"""What presets, teachers and methods reach: python -m experiments.learning STUDY... [--jobs N].

Runs stay under runs/experiments, so a second call resumes them. Delete that folder after changing the code. The name
`presets` stands for the study of every preset. In a Slurm array, each task makes its share of the runs, and one more
call outside the array then writes the results.
"""

import argparse
import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from experiments.record import parsed, write
from prefrl import cli
from prefrl.compute.hardware import available_cpus
from prefrl.config.compose import options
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
    baseline_runs: int | None = None
    """Keeps a costly baseline to the first so many seeds."""

    @property
    def runs(self) -> dict[str, range]:
        """The seeds of each setting."""
        baseline = {self.baseline: self.seeds[: self.baseline_runs]} if self.baseline else {}
        return dict.fromkeys(self.settings, self.seeds) | baseline


def on_pendulum(*settings: str) -> list[str]:
    return [f"env=pendulum {setting}" for setting in settings]


def beside_true(task: str, teaching: str, seeds: int, first: int = 0) -> Study:
    return Study([f"{task} {teaching}"], range(first, first + seeds), f"{task} reward=true")


PONG_1000 = "env=pong labels=1000 fragment_length=50 schedule.until=0.7 reward.updates_per_label=1.5"
STICKY_PPO = "env=pong_sticky agent=ppo"
WALKER_WALK = "env=dmc env.task=walker-walk"
SHORT = "steps=51200 eval.episodes=16"
SHORT_SAC = "steps=16000 eval.episodes=16"
SIMULATED = [name for name in options("teacher") if name not in ("human", "model", "function")]
PRESETS = {
    "pong": Study(["env=pong"], range(13, 15)),
    "pong_mistake": Study(["env=pong teacher=mistake"], range(13, 15)),
    "pong_sticky": Study(["env=pong_sticky teacher=mistake"], range(10, 13), "env=pong_sticky reward=true", 1),
    "pong_sticky_ppo": Study([f"{STICKY_PPO} teacher=mistake"], range(3), f"{STICKY_PPO} reward=true", 1),
    "pong_1000": Study([PONG_1000], range(3, 6)),
    **{game: beside_true(f"env={game} steps=409600", "labels=3000", 2) for game in ("breakout", "spaceinvaders")},
    **{game: beside_true(f"env={game} steps=819200", "labels=3000", 2, first=2) for game in ("seaquest", "qbert")},
    "spaceinvaders_qlambda": beside_true("env=spaceinvaders agent=qlambda steps=819200", "labels=3000", 2, first=6),
    **{
        game: beside_true(f"env={game} steps=204800 eval.episodes=20", "labels=3000", 1)
        for game in ("beamrider", "enduro")
    },
    "cartpole": beside_true("env=cartpole steps=24000", "labels=100", 10),
    "mountaincar": Study(
        ["env=mountaincar labels=500", "env=mountaincar agent=dqn labels=500"],
        range(3),
        "env=mountaincar agent=dqn reward=true",
    ),
    "halfcheetah": beside_true("env=halfcheetah", "labels=500 teacher=mistake", 5, first=5),
    **{name: beside_true(f"env={name}", "labels=700", 3) for name in ("hopper", "walker", "swimmer", "ant")},
    "humanoid": beside_true("env=humanoid steps=307200 eval.episodes=25", "labels=700", 1),
    "walker-walk": Study([f"{WALKER_WALK} labels=100"], range(6, 9), f"{WALKER_WALK} reward=true", 1),
    "cheetah-run": beside_true("env=dmc env.task=cheetah-run steps=160000", "labels=100", 2),
}
STUDIES = {
    **PRESETS,
    # Its extra needs an environment of its own.
    "button-press": beside_true("env=metaworld env.task=button-press", "labels=1000", 1),
    "pendulum": Study(on_pendulum("labels=100 teacher=mistake", "labels=30"), range(40, 60)),
    "sentiment": Study(["env=sentiment"], range(2, 5)),
    "dialogue": Study(["env=dialogue"], range(1)),
    "teachers": Study(
        on_pendulum(*(f"{SHORT} labels=100 teacher={name}" for name in SIMULATED)),
        range(10),
        f"env=pendulum {SHORT} reward=true",
    ),
    "methods": Study(
        on_pendulum(
            *(
                f"{SHORT} labels=20 {x}"
                for x in ("learner=robust", "learner=classic", "method=christiano", "method=prefppo")
            ),
            *(f"{SHORT_SAC} labels=20 method={name}" for name in ("pebble", "surf", "rune", "qpa")),
            *(f"{SHORT_SAC} teacher=mistake teacher.mistake=0.25 method={name}" for name in ("pebble", "rime")),
        ),
        range(10),
        f"env=pendulum {SHORT} reward=true",
    ),
}
KEYS = (
    *("true_return", "success_rate", "steps", "labels", "teacher_error_estimate", "wall_s", "threads"),
    *("reward_hacking_at", "commit"),
)
TEXT_KEYS = ("starting_return", "kl", "distinct_bigrams", "starting_distinct_bigrams", "samples")


def run(setting: str, seed: int, jobs: int) -> dict[str, Any]:
    folder = Path("runs/experiments", re.sub(r"[ /:]", "-", setting).replace("=", "_"), str(seed))
    if not read_summary(folder):
        threads = max(1, available_cpus() // jobs) if jobs > 1 else "null"
        cli.main(
            ["train", *setting.split(), f"seed={seed}", f"threads={threads}", f"run_dir={folder}", "progress=false"]
        )
    return read_summary(folder) or {}


def run_all(runs: list[tuple[str, int]], jobs: int) -> None:
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        for job in [pool.submit(run, setting, seed, jobs) for setting, seed in runs]:
            job.result()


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
    parser.add_argument("studies", nargs="+", choices=[*STUDIES, "presets"])
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time; times mean something only at 1")
    args = parser.parse_args()
    names = [name for given in args.studies for name in (PRESETS if given == "presets" else [given])]
    runs = sorted({(x, seed) for name in names for x, seeds in STUDIES[name].runs.items() for seed in seeds})
    tasks = int(os.environ.get("SLURM_ARRAY_TASK_COUNT", 0))
    if tasks:
        runs = runs[int(os.environ["SLURM_ARRAY_TASK_ID"]) % tasks :: tasks]
    run_all(runs, args.jobs)
    for name in () if tasks else names:
        record(name, args.jobs)


if __name__ == "__main__":
    main()
