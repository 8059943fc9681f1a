"""Beside imitation: python -m experiments.versus_imitation pong|memory|pendulum|soonest PYTHON.

PYTHON is that of `peers/setup.sh imitation`. The two sides take turns, as a machine's speed drifts.
"""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import prefrl
from experiments.record import derived, peer, preset, train, write
from prefrl.agents.sb3.saved import Sb3Policy
from prefrl.envs.task import build_task
from prefrl.runs.evaluation import Evaluator

HORIZON = 1_024
"""imitation cuts fragments from finished episodes only, so both sides get a time limit."""
ITERATIONS, EPOCHS = 5, 4
"""Of imitation. Together they train on each pair about as often as a usual run does."""
TURNS = 2
SOONEST = {"target": -250, "episodes": 50, "steps": 200_000, "labels": 500}
"""The return to reach, over how many episodes, and imitation's budgets."""
HURRIED = {
    "steps": 32_000,
    "labels": 500,
    "round_steps": 1_600,
    "fragment_length": 10,
    "max_pending": 500,
    "schedule.initial": 0.5,
    "schedule.until": 0.5,
    "env.num_envs": 16,
    "reward.members": 1,
    "reward.updates_per_label": 0.6,
    "reward.learning_rate": 0.005,
    "agent.gradient_steps": 8,
    "agent.tau": 0.05,
    "agent.gamma": 0.95,
    "agent.learning_rate": 0.005,
}
"""For SAC. The defaults spare labels; these spare time. The best of six on seeds 10 to 12."""


def ours(work: str, config: dict[str, Any], theirs: dict[str, Any]) -> dict[str, Any]:
    """As many steps and labels as theirs, and as many pairs through the reward network's training."""
    updates = theirs["pairs_trained"] / config["reward"]["batch_pairs"] / theirs["labels"]
    work += f" steps={theirs['steps']} labels={theirs['labels']} reward.updates_per_label={updates} eval.episodes=0"
    with tempfile.TemporaryDirectory() as folder:
        summary, _ = train(work.split(), Path(folder))
    assert summary["steps"] >= theirs["steps"] and summary["labels"] == theirs["labels"]
    own = {"work": work, "seconds": summary["wall_s"], "peak_rss_mb": summary["peak_rss_bytes"] / 1e6}
    return {"prefrl": own, "imitation": theirs}


def ratio(runs: list[dict[str, Any]], key: str) -> float:
    return median(run["imitation"][key] / run["prefrl"][key] for run in runs)


def pong(python: str) -> dict[str, Any]:
    config = derived(env="pong").as_dict()
    episodes = HORIZON * config["env"]["num_envs"]
    lots = ITERATIONS + 2  # One is untrained play, and one follows the initial comparisons.
    labels = round(lots * episodes * config["labels"] / config["steps"])
    work = {"config": config, "horizon": HORIZON, "iterations": ITERATIONS, "labels": labels, "epochs": EPOCHS}
    own = f"env=pong env.horizon={HORIZON} warmup_steps={episodes}"
    runs = [ours(own, config, peer(python, "imitation_pong.py", work)) for _ in range(TURNS)]
    return {"speed_ratio": ratio(runs, "seconds"), "memory_ratio": ratio(runs, "peak_rss_mb"), "runs": runs}


def memory(python: str) -> dict[str, Any]:
    """At 84x84, with one epoch of each training, which changes no peak."""
    config = derived(env="pong").as_dict()
    config["env"]["size"], config["agent"]["n_epochs"] = 84, 1
    work = {"config": config, "horizon": 1_000, "iterations": 4, "labels": 3_000, "epochs": 1}
    own = "env=pong env.size=84 env.horizon=1000 agent.n_epochs=1"
    runs = [ours(own, config, peer(python, "imitation_pong.py", work))]
    return {"memory_ratio": ratio(runs, "peak_rss_mb"), "runs": runs}


def pendulum(python: str) -> dict[str, Any]:
    config = derived(env="pendulum", agent="ppo").as_dict()
    work = {"config": config, "steps": 73_728, "labels": config["labels"], "epochs": 10}
    runs = [ours("env=pendulum agent=ppo warmup_steps=4096", config, peer(python, "imitation_pendulum.py", work))]
    return {"speed_ratio": ratio(runs, "seconds"), "runs": runs}


def soonest(python: str) -> dict[str, Any]:
    """A run that never gets there counts with all its time."""
    runs = [
        {"imitation": peer(python, "imitation_pendulum.py", {**SOONEST, "seed": seed}), "prefrl": _soonest(seed)}
        for seed in range(3)
    ]
    theirs, own = (median(run[side]["seconds"] for run in runs) for side in ("imitation", "prefrl"))
    return {"ratio_of_medians": theirs / own, "settings": HURRIED, "runs": runs}


def _soonest(seed: int) -> dict[str, Any]:
    started, result = time.monotonic(), {"reached": False, "off_clock": 0.0}
    settings = preset({"eval.episodes": SOONEST["episodes"]}, env="pendulum")

    def check(run: prefrl.RunView) -> None:
        paused = time.monotonic()
        returns = Evaluator(Sb3Policy(run.agent), build_task(settings.env), 1 << 20, settings.eval)()["true_returns"]
        result.update(true_return=np.mean(returns), steps=run.metrics["steps"], labels=run.metrics["labels"])
        result["off_clock"] += time.monotonic() - paused
        if np.mean(returns) >= SOONEST["target"]:
            result["reached"] = True
            run.stop()

    with tempfile.TemporaryDirectory() as folder:
        config = {**HURRIED, "progress": False, "eval.episodes": 0}
        prefrl.train("pendulum", agent="sac", seed=seed, run_dir=folder, callbacks=[check], config=config)
    return {"seconds": time.monotonic() - started - result.pop("off_clock"), **result}


if __name__ == "__main__":
    studies = {study.__name__: study for study in (pong, memory, pendulum, soonest)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("python")
    args = parser.parse_args()
    write(f"versus_imitation_{args.study}", studies[args.study](args.python))
