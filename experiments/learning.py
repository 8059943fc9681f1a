"""What the presets reach: python -m experiments.learning STUDY [--jobs N]."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from experiments.record import train, write
from prefrl.hardware import available_cpus

STUDIES: dict[str, tuple[list[str], int]] = {  # the settings to compare, and how many seeds each gets
    "classic": (["env=cartpole", "env=pendulum"], 3),
    "pong": (["env=pong"], 1),
}


def run(setting: str, seed: int, threads: int) -> dict[str, Any]:
    name = setting.replace(" ", "-").replace("=", "_")
    limit = [f"threads={threads}"] if threads < available_cpus() else []
    summary, _ = train([*setting.split(), f"seed={seed}", *limit], Path("runs/experiments", name, str(seed)))
    return {key: summary[key] for key in ("true_return", "reward_accuracy", "steps", "labels", "wall_s", "threads")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time; times mean something only at 1")
    args = parser.parse_args()
    settings, seeds = STUDIES[args.study]
    threads = max(1, available_cpus() // args.jobs)
    with ThreadPoolExecutor(args.jobs) as pool:
        jobs = {setting: [pool.submit(run, setting, seed, threads) for seed in range(seeds)] for setting in settings}
    runs = {setting: [job.result() for job in own] for setting, own in jobs.items()}
    write(args.study, {setting: {key: [x[key] for x in own] for key in own[0]} for setting, own in runs.items()})


if __name__ == "__main__":
    main()
