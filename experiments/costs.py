"""How the time and memory of Pong grow with steps and labels: python -m experiments.costs."""

import tempfile
from pathlib import Path

from experiments.record import train, write

WORK = {
    "small": "steps=40960 labels=150",
    "ten_times_the_labels": "steps=40960 labels=1500",
    "ten_times_both": "steps=409600 labels=1500",
    "tiny": "steps=20480 labels=75",
    "ten_times_tiny": "steps=204800 labels=750",
}
"""The small and tiny runs have the same labels per step. Small is the shortest with its whole warm-up."""
BASES = {"ten_times_the_labels": "small", "ten_times_both": "small", "ten_times_tiny": "tiny"}

if __name__ == "__main__":
    runs = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, work in WORK.items():
            summary, _ = train(["env=pong", "eval.episodes=0", *work.split()], Path(folder, name))
            runs[name] = {"work": work, "seconds": summary["wall_s"], "peak_rss_mb": summary["peak_rss_bytes"] / 1e6}
    ratios = {
        f"{name}_{key}": runs[name][key] / runs[base][key]
        for name, base in BASES.items()
        for key in ("seconds", "peak_rss_mb")
    }
    write("costs", {**ratios, "runs": runs})
