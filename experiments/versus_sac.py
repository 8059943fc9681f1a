"""Beside stable-baselines3 and SBX, on the true reward: python -m experiments.versus_sac pace|earn PYTHON [--tasks ID].

PYTHON is that of `peers/setup.sh sbx`. `pace` times each algorithm, and must have one core of an idle machine, as with
`taskset -c 0`. `earn` then gives each peer the steps that it plays in five minutes, and prefrl those of half that time.
It times nothing, so several tasks may run at once.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

from experiments.record import RESULTS, peer, train, write

SECONDS, EPISODES = 300, 20
_SETTINGS = {"learning_rate": 1e-3, "learning_starts": 1_000, "gradient_steps": 4}
"""That is one update for four steps, as ours makes."""
PEERS = {
    "sbx.SAC": _SETTINGS,
    "sbx.CrossQ": _SETTINGS | {"policy_kwargs": {"net_arch": {"pi": [256, 256], "qf": [256, 256]}}},
    "stable_baselines3.SAC": _SETTINGS,
}


def ours(task: str, steps: int, seed: int, episodes: int) -> dict[str, Any]:
    """The usual rate of updates is typed, since a short run would otherwise make more of them."""
    line = f"env=gym env.id={task} reward=true agent.gradient_steps=16 steps={steps} seed={seed} threads=1"
    with tempfile.TemporaryDirectory() as folder:
        summary, metrics = train([*line.split(), f"eval.episodes={episodes}", "eval.deterministic=true"], Path(folder))
    half, last = metrics[len(metrics) // 2], metrics[-1]
    pace = (last["steps"] - half["steps"]) / (last["wall_s"] - half["wall_s"])
    return {"true_return": summary.get("true_return"), "steps": summary["steps"], "pace": pace}


def theirs(python: str, name: str, task: str, steps: int, seed: int, episodes: int) -> dict[str, Any]:
    work = {"algorithm": name, "settings": PEERS[name], "task": task, "steps": steps}
    return peer(python, "sac_for_steps.py", work | {"seed": seed, "episodes": episodes})


def paces(python: str, task: str, peers: list[str]) -> dict[str, float]:
    """In steps a second, without any start-up."""
    others = {name: theirs(python, name, task, 6_144, 100, 0)["pace"] for name in peers}
    return {"prefrl": ours(task, 24_000, 100, 0)["pace"], **others}


def earnings(python: str, task: str, peers: list[str], seed: int) -> dict[str, Any]:
    pace = json.loads((RESULTS / "versus_sac_pace.json").read_text())[task]
    runs = {name: theirs(python, name, task, int(pace[name] * SECONDS), seed, EPISODES) for name in peers}
    best = max(run["true_return"] for run in runs.values())
    runs["prefrl"] = ours(task, int(pace["prefrl"] * SECONDS / 2), seed, EPISODES)
    kept = {name: {key: value for key, value in run.items() if key != "pace"} for name, run in runs.items()}
    return {"ratio": runs["prefrl"]["true_return"] / best, "seed": seed, **kept}


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m experiments.versus_sac", description=__doc__)
    parser.add_argument("part", choices=("pace", "earn"))
    parser.add_argument("python")
    parser.add_argument("--tasks", nargs="+", default=["HalfCheetah-v5", "Hopper-v5", "Walker2d-v5"])
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    for name in args.tasks:
        if args.part == "pace":
            write("versus_sac_pace", {name: paces(args.python, name, args.peers)}, keep_others=True)
        else:
            write("versus_sac", {name: earnings(args.python, name, args.peers, args.seed)}, keep_others=True)
