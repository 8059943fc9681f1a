"""Speed and memory on Pong beside imitation, at equal work.

python -m experiments.versus_imitation PYTHON, where PYTHON is that of `peers/setup.sh imitation`.
"""

import argparse
import tempfile
from pathlib import Path

from experiments.record import peer, train, write
from prefrl.settings.compose import compose

HORIZON = 1_024
"""imitation cuts fragments from finished episodes only, so both sides get a time limit."""
EPOCHS = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    config = compose({"env": "pong"})
    steps = 4 * HORIZON * config["env"]["num_envs"]  # a quarter of untrained play, then three iterations
    labels = round(steps * config["labels"] / config["steps"])
    work = {"config": config, "horizon": HORIZON, "labels": labels, "epochs": EPOCHS}
    python = parser.parse_args().python
    theirs = {kind: peer(python, "imitation_pong.py", {**work, "envs": kind}) for kind in ("dummy", "subproc")}
    best = min(theirs.values(), key=lambda result: result["seconds"])

    # As many pairs pass through our reward network's training as passed through theirs.
    updates = best["pairs_trained"] / config["reward"]["batch_pairs"] / labels
    overrides = (
        f"env=pong env.horizon={HORIZON} steps={steps} warmup_steps={steps // 4} labels={labels} "
        f"reward.updates_per_label={updates} eval.episodes=0"
    )
    with tempfile.TemporaryDirectory() as folder:
        summary, _ = train(overrides.split(), Path(folder))
    assert (summary["steps"], summary["labels"]) == (best["steps"], best["labels"])
    ours = {"seconds": summary["wall_s"], "peak_rss_mb": summary["peak_rss_bytes"] / 1e6}
    write(
        "versus_imitation",
        {
            "work": overrides,
            "prefrl": ours,
            "imitation": theirs,
            "speed_ratio": best["seconds"] / ours["seconds"],
            "memory_ratio": min(result["peak_rss_mb"] for result in theirs.values()) / ours["peak_rss_mb"],
        },
    )


if __name__ == "__main__":
    main()
