"""What presets, teachers and methods reach: python -m experiments.learning STUDY [--jobs N].

Finished runs stay under runs/experiments and are not repeated. Delete that folder after changing the code.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from experiments.record import preset, write
from prefrl import cli
from prefrl.compute.hardware import available_cpus
from prefrl.config.compose import options
from prefrl.envs.watch import Watch
from prefrl.recipes.agent import build_task
from prefrl.report.statistics import stratified_iqm
from prefrl.runs.directory import read_summary


@dataclass(frozen=True)
class Study:
    settings: list[str]
    seeds: range
    """Seeds from 100 up are for tuning."""
    baseline: str | None = None
    """Beginning with env=NAME. Returns are also given from 0, a random policy, to 1, its mean."""
    baseline_seeds: range | None = None


def on_pendulum(*settings: str) -> list[str]:
    return [f"env=pendulum {setting}" for setting in settings]


QBERT = "env=qbert steps=409600 schedule.until=0.7 agent.ent_coef=0.02 learner=classic"
QBERT += " eval.deterministic=false eval.episodes=100"
PONG_1000 = "env=pong steps=819200 schedule.until=0.7 labels=1000 fragment_length=50"
SHORT = "steps=51200 eval.episodes=16"
SHORT_SAC = "steps=16000 eval.episodes=16"
SIMULATED = [name for name in options("teacher") if name not in ("human", "model", "function")]
STUDIES = {
    "pendulum": Study(on_pendulum("labels=100 teacher=mistake", "labels=30"), range(40, 60)),
    "cartpole": Study(["env=cartpole labels=100 steps=24000"], range(10), "env=cartpole steps=24000 reward=true"),
    "pong": Study(["env=pong teacher=mistake", "env=pong"], range(13, 15)),
    "pong_1000": Study([f"{PONG_1000} reward.updates_per_label=1.5 learner=classic"], range(3)),
    "qbert": Study([QBERT], range(3), f"{QBERT} reward=true"),
    "sentiment": Study(["env=sentiment"], range(1)),
    "dialogue": Study(["env=dialogue"], range(1)),
    "halfcheetah": Study(
        ["env=halfcheetah labels=500 teacher=mistake"], range(5), "env=halfcheetah reward=true", range(3)
    ),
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
    *("true_return", "steps", "labels", "teacher_error_estimate", "wall_s", "threads"),
    *("reward_hacking_at", "commit"),
)
TEXT_KEYS = ("starting_return", "kl", "distinct_bigrams", "starting_distinct_bigrams", "samples")


def run(setting: str, seed: int, jobs: int) -> dict[str, Any]:
    folder = Path("runs/experiments", setting.replace(" ", "-").replace("=", "_"), str(seed))
    if not read_summary(folder):
        threads = max(1, available_cpus() // jobs) if jobs > 1 else "null"
        cli.main(
            ["train", *setting.split(), f"seed={seed}", f"threads={threads}", f"run_dir={folder}", "progress=false"]
        )
    return read_summary(folder) or {}


def random_return(name: str) -> float:
    """Over the first episode of each of 50 environments."""
    returns: dict[int, float] = {}
    with closing(Watch(build_task(preset(env=name)).make(50, "evaluate"))) as env:
        env.reset(seed=0)
        env.action_space.seed(0)
        while len(returns) < env.num_envs:
            env.step(env.action_space.sample())
            returns = env.finished | returns
    return float(np.mean(list(returns.values())))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time; times mean something only at 1")
    args = parser.parse_args()
    study = STUDIES[args.study]
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as pool:
        settings = [*study.settings, *filter(None, [study.baseline])]
        seeds = {x: (x == study.baseline and study.baseline_seeds) or study.seeds for x in settings}
        jobs = {x: [pool.submit(run, x, seed, args.jobs) for seed in seeds[x]] for x in settings}
    keys = [key for key in (*KEYS, *TEXT_KEYS) if key in jobs[settings[0]][0].result()]
    figures: dict[str, Any] = {x: {key: [job.result()[key] for job in jobs[x]] for key in keys} for x in settings}
    if study.baseline:
        low = figures["random_return"] = random_return(study.baseline.split()[0].removeprefix("env="))
        high = np.mean(figures[study.baseline]["true_return"])
        for setting in study.settings:
            scores = (np.array(figures[setting]["true_return"]) - low) / (high - low)
            figures[setting]["normalised_iqm"], *figures[setting]["bootstrap_95"] = stratified_iqm([scores])
    write(args.study, {"seeds": list(study.seeds), **figures, "jobs": args.jobs})


if __name__ == "__main__":
    main()
