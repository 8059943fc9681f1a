"""Whether this code repeats a release bit for bit: python -m experiments.same_weights [COMMIT].

For each setting, the release makes one unbroken run and one that it stops after two rounds. This code then starts a
run from the release's saved settings, and resumes the stopped one under its original command. The figures are the
largest relative gaps between weights. `release_resumed` is that between the release's own resumed and unbroken runs.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from experiments.record import write

ROOT = Path(__file__).parents[1]
SETTINGS = {
    "cartpole": "env=cartpole steps=16000 labels=60",
    "pebble": "env=pendulum method=pebble steps=3200 labels=30",
    "pong": "env=pong steps=4096 labels=30 env.num_envs=4",
    "text": "env=sentiment steps=1200 labels=30 env.num_envs=2",
}
STOPPING = """
import os, signal, sys
from prefrl.cli import main
from prefrl.runs.display import Display
rounds = []
Display.show = lambda *_: rounds.append(1) or (len(rounds) == 2 and os.kill(os.getpid(), signal.SIGTERM))
main(sys.argv[1:])
"""


def run(code: Path, *arguments: object, check: bool = True) -> None:
    subprocess.run([sys.executable, *map(str, arguments)], cwd=code, env={**os.environ, "PYTHONPATH": "."}, check=check)


def largest_gap(first: Path, second: Path) -> float:
    """Returns the largest difference between the two runs' weights, relative to the largest of that array."""
    files = [path.relative_to(first) for path in first.rglob("*.safetensors") if path.parent.name != "checkpoints"]
    assert len(files) == 2, files
    pairs = [
        (x, ours[name]) for f in files for ours in [load_file(second / f)] for name, x in load_file(first / f).items()
    ]
    return max(float(np.abs(a - b).max() / np.abs(a).max()) if (a != b).any() else 0.0 for a, b in pairs)


def same(first: Path, second: Path) -> bool:
    return largest_gap(first, second) == 0


def compare(release: Path, setting: str, folder: Path) -> dict[str, float]:
    command = ["train", *setting.split(), "seed=7", "threads=1", "eval.episodes=0", "progress=false"]
    unbroken, fresh, theirs, ours = (folder / name for name in ("unbroken", "fresh", "theirs", "ours"))
    run(release, "-m", "prefrl", *command, f"run_dir={unbroken}")
    run(release, "-c", STOPPING, *command, f"run_dir={theirs}", check=False)
    shutil.copytree(theirs, ours)
    run(release, "-m", "prefrl", *command, f"run_dir={theirs}")
    run(ROOT, "-m", "prefrl", *command, f"run_dir={ours}")
    fresh.mkdir()
    shutil.copy(unbroken / "config.yaml", fresh)
    run(ROOT, "-m", "prefrl", "resume", fresh)
    pairs = {"from_the_start": (unbroken, fresh), "resumed": (theirs, ours), "release_resumed": (unbroken, theirs)}
    return {name: largest_gap(*pair) for name, pair in pairs.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", nargs="?", default="8b51f98")
    commit = parser.parse_args().commit
    with tempfile.TemporaryDirectory() as scratch:
        release, archive = Path(scratch, "release"), Path(scratch, "release.tar")
        subprocess.run(["git", "archive", "-o", archive, commit], cwd=ROOT, check=True)
        shutil.unpack_archive(archive, release)
        results = {name: compare(release, setting, Path(scratch, name)) for name, setting in SETTINGS.items()}
    write("same_weights", {"release": commit, **results})
