"""Whether `prefrl diagnose` finds the main inputs, and play beyond the labels: python -m experiments.explaining."""

from typing import Any

from experiments.learning import folder_of, run_all
from experiments.record import write
from prefrl.runs.diagnosis import diagnose

SEEDS = range(5)
PEAK = "env=gym env.factory=experiments.bench.toys.Peak labels=200 teacher=mistake steps=20000 eval.episodes=4"
HACKING = "env=gym env.factory=examples.overshoot.Overshoot schedule.initial=1 steps=30_000 labels=200"


def diagnosed(line: str, seed: int) -> dict[str, Any]:
    return diagnose(folder_of(line, seed), None, None, 0.99)[0]


if __name__ == "__main__":
    run_all([*((PEAK, seed) for seed in SEEDS), (HACKING, 0)], 1)
    shares = [dict(list(diagnosed(PEAK, seed)["inputs"].items())[:3]) for seed in SEEDS]
    write("explaining", {"seeds": list(SEEDS), PEAK: shares, HACKING: diagnosed(HACKING, 0)["beyond"]})
