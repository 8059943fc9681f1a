"""A sweep of four seeds under each launcher: python -m experiments.sweeping."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from experiments.record import best_seconds, write

LAUNCHERS = {"basic": [], "joblib": ["hydra.launcher.n_jobs=2"], "submitit_local": []}


def sweep(launcher: str) -> dict[str, Any]:
    arguments = ["train", "-m", "env=cartpole", "seed=0,1,2,3", f"hydra/launcher={launcher}", *LAUNCHERS[launcher]]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "prefrl", *arguments, "progress=false", f"hydra.sweep.dir={folder}"]
        seconds = best_seconds(lambda: subprocess.run(command, check=True), 1)
        summaries = [json.loads(path.read_text()) for path in sorted(Path(folder).glob("*/summary.json"))]
    keys = ("true_return", "labels", "wall_s", "reward_hacking_at")
    return {"seconds": seconds, **{key: [summary[key] for summary in summaries] for key in keys}}


if __name__ == "__main__":
    figures = {launcher: sweep(launcher) for launcher in LAUNCHERS}
    write("sweeping", {**figures, "joblib_speed_ratio": figures["basic"]["seconds"] / figures["joblib"]["seconds"]})
