"""Whether memory stays flat, and what Pong's comparisons take: python -m experiments.memory."""

import tempfile
import tracemalloc
from pathlib import Path
from typing import Any

from experiments.record import train, write
from prefrl.feedback.dataset import Dataset
from prefrl.feedback.sources import open_comparisons


def growth(run_dir: Path) -> dict[str, Any]:
    """Labels keep coming to the end, so the dataset turns over several times."""
    work = "env=pong steps=204_800 labels=1200 dataset.max_pairs=200 schedule.until=1 threads=1"
    _, metrics = train(work.split(), run_dir)
    full = next(line for line in metrics if line["dataset_pairs"] == 200)
    later = [line["rss_bytes"] for line in metrics if line["steps"] > full["steps"]]
    return {
        "work": work,
        "steps_when_full": full["steps"],
        "steps": metrics[-1]["steps"],
        "rss_mb_when_full": full["rss_bytes"] / 1e6,
        "rss_mb_at_end": later[-1] / 1e6,
        "rss_mb_highest": max(later) / 1e6,
        "highest_growth": max(later) / full["rss_bytes"] - 1,
    }


def size(run_dir: Path) -> dict[str, Any]:
    work = "env=pong env.size=84 steps=16_384 labels=5000 reward.updates_per_label=0.002 eval.episodes=0 threads=1"
    train(work.split(), run_dir)
    source, dataset = open_comparisons(run_dir), Dataset(5_000, 10**12)
    tracemalloc.start()
    dataset.extend(source)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return {
        "work": work,
        "pairs": len(dataset),
        "compressed_mb": dataset.nbytes / 1e6,
        "with_python_objects_mb": held / 1e6,
        "plain_copies_mb": 2 * len(dataset) * dataset[0].query.first.observations.nbytes / 1e6,
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write("memory", {"growth": growth(Path(folder, "growth")), "size": size(Path(folder, "size"))})
