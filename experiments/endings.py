"""Tasks whose episodes end, with no settings: python -m experiments.endings [--jobs N]. It needs minigrid.

Runs stay under runs/experiments/endings, so a second call resumes them.
"""

import argparse
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch

from examples.room import Room
from experiments.record import write
from prefrl.rewards.networks import Mlp
from prefrl.runs.directory import read_summary

FOLDER = Path("runs/experiments/endings")
SEEDS = range(5)
COMMON = "env=gym labels=200 teacher=mistake threads=1 progress=false"
ROOM = "env.factory=examples.room.Room env.success=left"
SHIFTED = "reward.network._target_=experiments.endings.Shifted"
AGENTS = ("train agent=ppo steps=20000", "train agent=dqn steps=20000", f"offline episodes={FOLDER}/PAY.npz steps=2000")
SETTINGS = [
    "train env.id=CartPole-v1 steps=98304",
    "train env.id=InvertedPendulum-v5 steps=98304",
    "train env.id=minigrid:MiniGrid-Empty-5x5-v0 steps=98304",
    "train env.id=CartPole-v1 steps=40960 teacher.mistake=0.9",
    *(
        f"{agent.replace('PAY', str(pay))} {ROOM} +env.kwargs.pay={pay} {shift}".strip()
        for agent in AGENTS
        for pay in (1, -1)
        for shift in ("", SHIFTED)
    ),
]


class Shifted(Mlp):
    """Adds 10 to every output, and so to that of the absorbing state."""

    def forward(self, obs: Any, action: Any, next_obs: Any) -> torch.Tensor:
        return super().forward(obs, action, next_obs) + 10


def record_room(pay: int) -> None:
    """Writes 100 episodes of random play, as D4RL would."""
    env, rows = Room(pay), []
    env.action_space.seed(0)
    for seed in range(100):
        seen, over = env.reset(seed=seed)[0], False
        while not over:
            after, reward, terminated, truncated, _ = env.step(action := env.action_space.sample())
            rows.append((seen, action, reward, after, terminated, truncated and not terminated))
            seen, over = after, terminated or truncated
    names = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")
    columns: dict[str, Any] = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
    np.savez(FOLDER / f"{pay}.npz", **columns)


def run(setting: str, seed: int) -> dict[str, Any]:
    (command, *own), run_dir = setting.split(), FOLDER / re.sub(r"[^\w-]+", "_", setting) / str(seed)
    if not read_summary(run_dir):
        line = [command, *COMMON.split(), *own, f"seed={seed}", f"run_dir={run_dir}"]
        subprocess.run([sys.executable, "-m", "prefrl", *line], check=True)
    return read_summary(run_dir) or {}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2)
    FOLDER.mkdir(parents=True, exist_ok=True)
    for pay in (1, -1):
        record_room(pay)
    with ThreadPoolExecutor(parser.parse_args().jobs) as pool:
        futures = {setting: [pool.submit(run, setting, seed) for seed in SEEDS] for setting in SETTINGS}
    keys = ("true_return", "success_rate", "deterministic", "reward_failing_at", "reward_hacking_at")
    runs = {
        setting: {key: [own.result()[key] for own in seeds] for key in keys if key in seeds[0].result()}
        for setting, seeds in futures.items()
    }
    write("endings", {"common": COMMON, "seeds": list(SEEDS), "runs": runs})


if __name__ == "__main__":
    main()
