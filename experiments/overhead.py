"""Pong with a learned reward beside the true one, at the preset's labels per step: python -m experiments.overhead."""

import tempfile
from pathlib import Path

from experiments.record import train, write

WORK = {"learned": "steps=204800 labels=600", "true": "steps=204800 reward=true"}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        seconds = {
            name: train(["env=pong", "eval.episodes=0", *work.split()], Path(folder, name))[0]["wall_s"]
            for name, work in WORK.items()
        }
    write("overhead", {"learned_over_true": seconds["learned"] / seconds["true"], "work": WORK, "seconds": seconds})
