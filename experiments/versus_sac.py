"""Beside stable-baselines3 and SBX, on the true reward: python -m experiments.versus_sac PYTHON [--tasks ID...].

PYTHON is that of `peers/setup.sh sbx`. Pin the command to one core, as with `taskset -c 0`. Each peer trains for five
minutes. prefrl gets the steps that it plays in half of that time, as a short trial on another seed foretells.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

from experiments.record import peer, train, write

SECONDS, EPISODES, TRIAL_STEPS = 300, 20, 24_000
_SETTINGS = {"learning_rate": 1e-3, "learning_starts": 1_000, "gradient_steps": 4}
"""That is one update for four steps, as ours makes."""
PEERS = {
    "sbx.SAC": _SETTINGS,
    "sbx.CrossQ": _SETTINGS | {"policy_kwargs": {"net_arch": {"pi": [256, 256], "qf": [256, 256]}}},
    "stable_baselines3.SAC": _SETTINGS,
}


def ours(task: str, seed: int) -> dict[str, Any]:
    """The usual rate of updates is typed, since a short run would otherwise make more of them."""

    def run(steps: int, seed: int, episodes: int) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        line = f"env=gym env.id={task} reward=true agent.gradient_steps=16 steps={steps} seed={seed} threads=1"
        with tempfile.TemporaryDirectory() as folder:
            return train([*line.split(), f"eval.episodes={episodes}", "eval.deterministic=true"], Path(folder))

    *_, half, _, _, _, _, last = run(TRIAL_STEPS, 100 + seed, 0)[1]
    pace = (last["steps"] - half["steps"]) / (last["wall_s"] - half["wall_s"])
    summary, metrics = run(int(pace * SECONDS / 2), seed, EPISODES)
    return {"true_return": summary["true_return"], "steps": summary["steps"], "seconds": metrics[-1]["wall_s"]}


def side_by_side(python: str, task: str, peers: list[str], seed: int) -> dict[str, Any]:
    work = {"task": task, "seed": seed, "seconds": SECONDS, "episodes": EPISODES}
    theirs = {x: peer(python, "sac_for_seconds.py", work | {"algorithm": x, "settings": PEERS[x]}) for x in peers}
    own = ours(task, seed)
    return {"ratio": own["true_return"] / max(x["true_return"] for x in theirs.values()), "prefrl": own, **theirs}


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m experiments.versus_sac", description=__doc__)
    parser.add_argument("python")
    parser.add_argument("--tasks", nargs="+", default=["HalfCheetah-v5", "Hopper-v5", "Walker2d-v5"])
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    for name in args.tasks:
        write("versus_sac", {name: side_by_side(args.python, name, args.peers, args.seed)}, keep_others=True)
