"""Speed and memory on Pong beside imitation, at equal work.

python -m experiments.versus_imitation PYTHON, where PYTHON is that of `peers/setup.sh imitation`.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

from experiments.record import peer, train, write
from prefrl.settings.compose import compose

HORIZON = 1_024
"""imitation cuts fragments from finished episodes only, so both sides get a time limit."""
EPOCHS = 8
REPEATS = 3
"""The two sides take turns, as a machine's speed drifts."""


def compare(python: str) -> dict[str, Any]:
    config = compose({"env": "pong"})
    steps = 4 * HORIZON * config["env"]["num_envs"]  # a quarter of untrained play, then three iterations
    labels = round(steps * config["labels"] / config["steps"])
    theirs = peer(
        python, "imitation_pong.py", {"config": config, "horizon": HORIZON, "labels": labels, "epochs": EPOCHS}
    )

    # As many pairs pass through our reward network's training as passed through theirs.
    updates = theirs["pairs_trained"] / config["reward"]["batch_pairs"] / labels
    overrides = (
        f"env=pong env.horizon={HORIZON} steps={steps} warmup_steps={steps // 4} labels={labels} "
        f"reward.updates_per_label={updates} eval.episodes=0"
    )
    with tempfile.TemporaryDirectory() as folder:
        summary, _ = train(overrides.split(), Path(folder))
    assert (summary["steps"], summary["labels"]) == (theirs["steps"], theirs["labels"])
    ours = {"work": overrides, "seconds": summary["wall_s"], "peak_rss_mb": summary["peak_rss_bytes"] / 1e6}
    return {"prefrl": ours, "imitation": theirs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    runs = [compare(parser.parse_args().python) for _ in range(REPEATS)]
    speed, memory = ([x["imitation"][key] / x["prefrl"][key] for x in runs] for key in ("seconds", "peak_rss_mb"))
    write("versus_imitation", {"speed_ratio": median(speed), "memory_ratio": median(memory), "runs": runs})


if __name__ == "__main__":
    main()
