"""What two fast paths gain on Pong, end to end: python -m experiments.fast_paths.

The settings take turns, and each keeps its best time.
"""

import tempfile
from contextlib import nullcontext
from typing import Any
from unittest.mock import patch

import prefrl
from experiments.record import write
from prefrl.compute.patches import SparseConvs

STEPS, LABELS, TURNS = 61_440, 180, 2


def seconds(overlap: bool, sparse: bool) -> float:
    config: dict[str, Any] = {"agent.overlap": overlap, "eval.episodes": 0, "progress": False, "device": "cpu"}
    dense = nullcontext() if sparse else patch.object(SparseConvs, "__call__", lambda self, images: None)
    with dense, tempfile.TemporaryDirectory() as run_dir:
        return prefrl.train("pong", steps=STEPS, labels=LABELS, run_dir=run_dir, config=config).summary["wall_s"]


if __name__ == "__main__":
    settings = {"both": (True, True), "without_overlap": (False, True), "without_sparse": (True, False)}
    turns = [{name: seconds(*own) for name, own in settings.items()} for _ in range(TURNS)]
    best = {name: min(turn[name] for turn in turns) for name in settings}
    ratios = {name: own / best["both"] for name, own in best.items()}
    write("fast_paths", {"steps": STEPS, "labels": LABELS, "ratios": ratios, "turns": turns})
