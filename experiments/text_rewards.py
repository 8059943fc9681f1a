"""Fitting a reward to pairs of text: python -m experiments.text_rewards STUDY.

`trl` trains distilgpt2 with LoRA beside TRL's RewardTrainer. `scaling` fits a tiny model to 20,000 and 200,000 pairs.
The pairs are generated: a prompt lists a few things, and the better reply speaks well of one of them.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import prefrl
from experiments.record import peer, write
from prefrl.compute.hardware import available_cpus, choose_hardware
from prefrl.runs.directory import read_summary
from prefrl.text.sources import open_labels
from tests import tiny

_THINGS = "plot acting ending script music cast dialogue camera pacing title opening villain costumes editing"
_GOOD = "superb moving clever charming gripping delightful fresh elegant witty splendid lovely masterful"
_BAD = "dull clumsy tedious bland awful lifeless stale confusing dreary feeble sloppy tiresome"


def write_pairs(path: Path, count: int, seed: int, most_things: int) -> Path:
    rng, things = np.random.default_rng(seed), np.array(_THINGS.split())

    def reply(words: str) -> str:
        filler = "".join(f" We saw the {x}." for x in rng.choice(things, rng.integers(most_things // 2 + 1)))
        return f"{filler} The {rng.choice(things)} is {rng.choice(words.split())}."

    with path.open("w") as file:
        for number in range(count):
            prompt = "".join(f"Think of the {x}. " for x in rng.choice(things, rng.integers(most_things + 1)))
            row = {"prompt": f"{prompt}No. {number}:", "chosen": reply(_GOOD), "rejected": reply(_BAD)}
            print(json.dumps(row), file=file)
    return path


def fit(settings: str, run_dir: Path) -> dict[str, Any]:
    subprocess.run([sys.executable, "-m", "prefrl", "fit", *settings.split(), f"run_dir={run_dir}"], check=True)
    return read_summary(run_dir) or {}


def trl(folder: Path) -> dict[str, Any]:
    work: dict[str, Any] = {"model": "distilbert/distilgpt2", "rank": 8, "batch_pairs": 8, "updates": 50, "seed": 0}
    work |= {"learning_rate": 1e-3, "threads": available_cpus(), "bfloat16": choose_hardware("cpu", "auto").bfloat16}
    files = {
        x: str(write_pairs(folder / f"{x}.jsonl", 400, seed, 8)) for seed, x in enumerate(["training", "held_out"])
    }
    settings = f"data={files['training']} holdout=0 reward.network.lora.rank=8 reward.batch_pairs=8"
    summary = fit(f"{settings} reward.updates_per_label=0.125 reward.network.lora.learning_rate=1e-3", folder / "run")
    reward = prefrl.load_reward(folder / "run")
    ours = {
        "seconds": summary["wall_s"],
        "accuracy": float(np.mean(reward.predict(list(open_labels(files["held_out"], work["model"]))) > 0.5)),
        "weights": sum(x.numel() for x in reward.networks.parameters()),
    }
    theirs = peer(sys.executable, "trl_reward.py", {**work, **files})
    return {"ratio": theirs["seconds"] / ours["seconds"], "work": work, "prefrl": ours, "trl": theirs}


def scaling(folder: Path) -> dict[str, Any]:
    settings = f"reward.network.model={tiny.save(folder / 'model')} threads=1 reward.updates_per_label=0.1"
    runs = {
        count: fit(f"data={write_pairs(folder / 'pairs.jsonl', count, 0, 0)} {settings}", folder / str(count))
        for count in (20_000, 200_000)
    }
    figures = {key: [own[key] for own in runs.values()] for key in ("wall_s", "reward_accuracy", "peak_rss_bytes")}
    return {"ratio": runs[200_000]["wall_s"] / runs[20_000]["wall_s"], "pairs": list(runs), **figures}


if __name__ == "__main__":
    studies = {"trl": trl, "scaling": scaling}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    name = parser.parse_args().study
    with tempfile.TemporaryDirectory() as scratch:
        write(f"text_rewards_{name}", studies[name](Path(scratch)))
