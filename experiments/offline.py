"""Learning from recorded episodes: python -m experiments.offline STUDY.

`halfcheetah` records the play of an agent from bad to good, and trains on it. `memory` fits a reward beside files of
one and of ten million steps. Finished runs stay under runs/offline and are not repeated.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from experiments.bench.play import episodes_of
from experiments.record import write

FOLDER = Path("runs/offline")
COMMON = "env=halfcheetah steps=6000 agent.hidden=[128,128] eval.episodes=10 threads=1 progress=false"
SETTINGS = {
    "labels": "labels=500 teacher=mistake",
    "true_reward": "reward=true",
    "constant_reward": "reward=constant",
    "cloning": "agent=bc",
}


def run(command: str, run_dir: Path) -> dict[str, Any]:
    if not (run_dir / "summary.json").exists():
        subprocess.run([sys.executable, "-m", "prefrl", *command.split(), f"run_dir={run_dir}"], check=True)
    return json.loads((run_dir / "summary.json").read_text())


def recorded() -> tuple[Path, np.ndarray]:
    """Returns the bench's HalfCheetah play as a file in D4RL's layout, and the returns of its episodes."""
    path, episodes = FOLDER / "halfcheetah.hdf5", episodes_of("halfcheetah")
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with h5py.File(path, "w") as file:
            file["observations"] = np.concatenate([x.observations[:-1] for x in episodes])
            file["actions"] = np.concatenate([x.actions for x in episodes])
            file["rewards"] = np.concatenate([x.privileged["true_reward"] for x in episodes])
            file["timeouts"] = np.concatenate([np.arange(len(x)) == len(x) - 1 for x in episodes])
    return path, np.array([x.privileged["true_reward"].sum() for x in episodes])


def halfcheetah() -> dict[str, Any]:
    path, in_the_file = recorded()
    returns = {
        name: [
            run(f"offline episodes={path} {COMMON} {setting} seed={seed}", FOLDER / f"{name}-{seed}")["true_return"]
            for seed in range(3)
        ]
        for name, setting in SETTINGS.items()
    }
    shares = {f"{name}_share": np.mean(own) / np.mean(returns["true_reward"]) for name, own in returns.items()}
    episodes = {"episodes": len(in_the_file), "worst": in_the_file.min(), "mean": in_the_file.mean()}
    return {"work": COMMON, **returns, **shares, "file": {**episodes, "best": in_the_file.max()}}


def memory() -> dict[str, Any]:
    peaks, rng = {}, np.random.default_rng(0)
    block = {"observations": rng.normal(size=(10**6, 17)), "actions": rng.uniform(-1, 1, (10**6, 6))}
    block = {**{k: x.astype(np.float32) for k, x in block.items()}, "timeouts": np.arange(10**6) % 1000 == 999}
    for millions in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            steps, labels = Path(folder, "steps.hdf5"), Path(folder, "labels.csv")
            with h5py.File(steps, "w") as file:
                file.update({name: np.concatenate([x] * millions) for name, x in block.items()})
            starts = 1000 * rng.integers(1000 * millions, size=(200, 2))
            labels.write_text("first,second,p_first\n" + "".join(f"{a},{b},1\n" for a, b in starts))
            summary = run(f"fit data={labels} episodes={steps} fragment_length=50 holdout=0", Path(folder, "run"))
        peaks[millions] = summary["peak_rss_bytes"] / 1e6
    return {"ten_million_over_one": peaks[10] / peaks[1], "peak_rss_mb": peaks}


if __name__ == "__main__":
    studies = {"halfcheetah": halfcheetah, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    name = parser.parse_args().study
    write(f"offline_{name}", studies[name]())
