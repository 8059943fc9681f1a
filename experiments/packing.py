"""Packing beside TRL: python -m experiments.packing PYTHON, where PYTHON is that of `peers/setup.sh trl`."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from experiments.record import best_seconds, peer, write
from prefrl.sequences import gather, pack, position_ids

WIDTH = 256


def sequences(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Lengths, and all tokens end to end, which is how Arrow holds them for TRL too."""
    rng = np.random.default_rng(0)
    lengths = rng.gamma(5, 20, count).astype(np.int64).clip(min=10)
    return lengths, rng.integers(50_000, size=lengths.sum(), dtype=np.int32)


def prepare(lengths: np.ndarray, tokens: np.ndarray) -> int:
    packing = pack(lengths, WIDTH, "truncate")
    assert len(gather(packing, tokens)) == len(position_ids(packing.seq_lengths))
    return len(packing)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    python, small, large = parser.parse_args().python, sequences(100_000), sequences(1_000_000)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sequences.npz")
        np.savez(path, lengths=small[0], tokens=small[1])
        theirs = peer(python, "trl_packing.py", {"path": str(path), "width": WIDTH})
    ours = {"seconds": best_seconds(lambda: prepare(*small), 9), "rows": prepare(*small)}
    write(
        "packing",
        {
            "prefrl": ours,
            "trl": theirs,
            "speed_ratio": (theirs["pack_seconds"] + theirs["collate_seconds"]) / ours["seconds"],
            "speed_ratio_if_trl_only_packs_and_numbers": (theirs["pack_seconds"] + theirs["position_seconds"])
            / ours["seconds"],
            "time_ratio_at_ten_times_the_input": best_seconds(lambda: prepare(*large), 9) / ours["seconds"],
        },
    )


if __name__ == "__main__":
    main()
