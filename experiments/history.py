"""Reward models with and without memory on `recall`: python -m experiments.history."""

import tempfile
from pathlib import Path

import numpy as np

import prefrl
from experiments.record import train, write
from prefrl.feedback.sources import open_comparisons

MODELS = {
    "transformer": ("reward=transformer", 3),
    "mlp": ("reward=mlp", 3),
    "gru": ("reward=custom reward.network._target_=examples.gru.Gru", 1),
}


def main(folder: Path) -> None:
    # One test set for all: the untrained play of a seed that no model has seen.
    train(
        ["env=recall", "reward=mlp", "seed=99", "schedule.initial=1", "reward.updates_per_label=0.001"], folder / "test"
    )
    test = [c for c in open_comparisons(folder / "test") if c.p_first != 0.5]
    pairs, first_won = [(c.query.first.open(), c.query.second.open()) for c in test], [c.p_first == 1 for c in test]
    figures: dict[str, dict[str, list[float]]] = {}
    for name, (overrides, seeds) in MODELS.items():
        own = figures[name] = {"held_out_accuracy": [], "reward_accuracy": [], "true_return": []}
        for seed in range(seeds):
            run_dir = folder / f"{name}{seed}"
            summary, _ = train(["env=recall", f"seed={seed}", *overrides.split()], run_dir)
            predicted = prefrl.load_reward(run_dir).prefer(pairs)[0] > 0.5
            summary["held_out_accuracy"] = float(np.mean(predicted == first_won))
            for key, values in own.items():
                values.append(summary[key])
    write("history", {**figures, "test_pairs": len(test)})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
