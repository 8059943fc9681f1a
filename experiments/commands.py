"""The CPU seconds of each command, on a small input and on one ten times as large: python -m experiments.commands.

Each figure is the user and system time of a process of its own and of its children, from its start to its exit.
"""

import argparse
import os
import resource
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from experiments.record import write

GROWTH = 10
SIZES = {"steps": 2_000, "labels": 40, "episodes": 10, "rows": 20_000, "pairs": 80, "updates": 40, "seeds": 4}
"""The small input. The large one has `GROWTH` times as much of each."""
EPISODE_STEPS, FRAGMENT_STEPS = 200, 25
TASK = "env=gym env.id=Pendulum-v1"
WRAPPED = """
import gymnasium, prefrl
env = prefrl.LearnedReward(gymnasium.make("Pendulum-v1"), "run")
env.reset(seed=0)
for step in range(1, {steps} // 4 + 1):
    env.step(env.action_space.sample())
    if step % 200 == 0:
        env.reset()
"""
LOADED = """
import numpy, prefrl
steps = numpy.load("steps.npz")
obs, action = steps["observations"], steps["actions"]
prefrl.load_reward("run")(obs[:-1], action[:-1], obs[1:])
prefrl.load_agent("run").predict(obs)
"""
GROWING = {
    "train": f"train {TASK} steps={{steps}} labels={{labels}} run_dir=run",
    "resume": "resume copy steps={more_steps} eval.episodes=1",
    "fit": f"fit data=labels.csv episodes=steps.npz fragment_length={FRAGMENT_STEPS} run_dir=fitted",
    "offline": "offline episodes=steps.npz labels={labels} steps={updates} run_dir=offline",
    "eval": "eval run --episodes {episodes}",
    "eval --record": "eval run --episodes {episodes} --record played.npz",
    "diagnose": "diagnose run",
    "report": "report run",
    "report of a sweep": "report sweep --clips 0",
    "export": "export run labels.npz",
    "relabel": "relabel run steps.npz relabelled.npz",
    "LearnedReward": WRAPPED,
    "load_reward and load_agent": LOADED,
}
"""By name, a command line or, if it has several lines, a Python program. The others need the run of the first."""
FIXED = {
    "--help": "--help",
    "start-up": f"train {TASK} dry_run=true",
    "export --agent": "export run agent.zip --agent",
    "export --reward": "export run reward.onnx --reward",
}
"""The work of these does not depend on the size of the input."""


def write_recorded_play(folder: Path, rows: int, pairs: int) -> None:
    """Writes random steps in the pendulum's spaces, and a table of labels that points into them."""
    rng = np.random.default_rng(0)
    angle, speed, torque = (rng.uniform(-bound, bound, rows) for bound in (np.pi, 8, 2))
    rewards = -(angle**2 + 0.1 * speed**2 + 0.001 * torque**2)
    steps: dict[str, Any] = {"observations": np.c_[np.cos(angle), np.sin(angle), speed], "actions": torque[:, None]}
    steps = {name: column.astype(np.float32) for name, column in steps.items()}
    timeouts = np.arange(rows) % EPISODE_STEPS == EPISODE_STEPS - 1
    np.savez(folder / "steps.npz", **steps, rewards=rewards, timeouts=timeouts)
    starts = EPISODE_STEPS * rng.integers(rows // EPISODE_STEPS, size=(pairs, 2))
    starts += rng.integers(EPISODE_STEPS - FRAGMENT_STEPS - 1, size=(pairs, 2))
    returns = rewards[starts[..., None] + np.arange(FRAGMENT_STEPS)].sum(axis=2)
    table = np.c_[starts, returns[:, 0] > returns[:, 1]]
    np.savetxt(folder / "labels.csv", table, "%d", ",", header="first,second,p_first", comments="")


def copy_run(folder: Path, seeds: int) -> None:
    """Copies the run once to be resumed, and into a sweep whose runs differ only in the seed that they state."""
    shutil.copytree(folder / "run", folder / "copy")
    settings = yaml.safe_load((folder / "run/config.yaml").read_text())
    for seed in range(seeds):
        copy = shutil.copytree(folder / "run", folder / f"sweep/{seed}", ignore=shutil.ignore_patterns("checkpoints"))
        (copy / "config.yaml").write_text(yaml.safe_dump({**settings, "seed": seed}, sort_keys=False))


def cpu_seconds(work: str, folder: Path) -> float:
    arguments = ["-c", work] if "\n" in work else ["-m", "prefrl", *shlex.split(work)]
    variables = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, *arguments], cwd=folder, env=variables, stdout=subprocess.DEVNULL, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure(commands: dict[str, str], folder: Path, factor: int) -> dict[str, float]:
    sizes = {name: factor * size for name, size in SIZES.items()}
    folder.mkdir(parents=True)
    write_recorded_play(folder, sizes["rows"], sizes["pairs"])
    seconds = {}
    for name, work in commands.items():
        seconds[name] = cpu_seconds(work.format(**sizes, more_steps=sizes["steps"] * 21 // 20), folder)
        print(f"{factor:2}x {name}: {seconds[name]:.1f} s", file=sys.stderr)
        if name == "train":
            copy_run(folder, sizes["seeds"])
    return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the inputs and outputs here, to profile them")
    kept = parser.parse_args().keep
    with tempfile.TemporaryDirectory() as scratch:
        root = kept or Path(scratch)
        small, large = measure(GROWING | FIXED, root / "small", 1), measure(GROWING, root / "large", GROWTH)
    ratios = {name: large[name] / small[name] for name in large}
    write("commands", {"sizes": SIZES, "growth": GROWTH, "small": small, "large": large, "ratios": ratios})
