"""Teaching through the page's API: python -m experiments.teaching sittings|speed|idle. All labels are scripted."""

import argparse
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import prefrl
from examples.scripted import cart_on_the_left, teach
from experiments.record import train, write
from prefrl.agents.sb3.saved import Sb3Policy
from prefrl.config.sections import EvalSettings
from prefrl.envs.task import Task, build_task
from prefrl.runs.directory import read_metrics, read_settings
from prefrl.runs.evaluation import record


@contextmanager
def linked(*words: str) -> Iterator[tuple[subprocess.Popen[str], str]]:
    """Starts `prefrl WORDS`, and yields its process and the link that it prints."""
    command = [sys.executable, "-m", "prefrl", *words]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            assert process.stdout
            for line in process.stdout:
                if line.startswith("Teach at"):
                    break
                print(line, end="")
            else:
                raise RuntimeError(f"prefrl {' '.join(words)} has ended without a link.")
            yield process, line.split()[-1]
        finally:
            process.terminate()


def serving(work: str, run_dir: Path) -> AbstractContextManager[tuple[subprocess.Popen[str], str]]:
    return linked("train", *work.split(), f"run_dir={run_dir}", "progress=false", "teacher=human")


def sittings(folder: Path) -> dict[str, Any]:
    """Three sittings, with the run stopped between them. The yardstick is an agent that the oracle taught."""
    work = "env=cartpole labels=240 eval.episodes=0"
    for until in (80, 160, 240):
        with serving(work, folder / "taught") as (process, link):
            teach(link, cart_on_the_left, until)
            if until == 240:
                process.wait()
    train(work.split(), folder / "oracle")
    task = build_task(read_settings(folder / "taught").env)
    return {"work": work, **{name: _positions(folder / name, task) for name in ("taught", "oracle")}}


def _positions(run_dir: Path, task: Task) -> dict[str, float]:
    """After the first fifth of ten episodes. The picture shows -2.4 to 2.4, and the script aims at -1.2."""
    ten = EvalSettings(episodes=10, deterministic=True, max_steps=500)
    with closing(record(Sb3Policy(prefrl.load_agent(run_dir)), task, 0, ten)) as episodes:
        x = np.concatenate([episode.observations[100:, 0] for episode in episodes])
    return {"median_position": float(np.median(x)), "share_in_left_half": float(np.mean((x > -2.4) & (x < 0)))}


def speed(folder: Path) -> dict[str, Any]:
    """Beside the oracle with as many labels, while a client fetches, decodes and answers a pair every four seconds."""
    figures = {}
    for name, work in (("pong", "env=pong steps=61440"), ("cartpole", "env=cartpole")):
        work += " eval.episodes=0"
        with serving(f"{work} teacher.lead=null", folder / name) as (process, link):
            threading.Thread(target=_until_it_ends, args=(link, lambda clip: float(clip.mean())), daemon=True).start()
            process.wait()
        taught = read_metrics(folder / name)
        alone = train([*work.split(), f"labels={taught[-1]['labels']}"], folder / f"{name}-alone")[1]
        rates = [_training_rate(metrics) for metrics in (taught, alone)]
        figures[name] = {
            "work": work,
            "labels": taught[-1]["labels"],
            "steps_per_s": rates,
            "share": rates[0] / rates[1],
        }
    return figures


def _until_it_ends(link: str, score: Callable[[np.ndarray], float]) -> None:
    with suppress(OSError):
        teach(link, score, until=1)
        teach(link, score, seconds=4)


def _training_rate(metrics: list[dict[str, Any]]) -> float:
    first, *_, last = (line for line in metrics if line["reward_version"])
    return (last["steps"] - first["steps"]) / (last["wall_s"] - first["wall_s"])


def idle(folder: Path) -> dict[str, Any]:
    """Nobody answers. By default the run waits; with `teacher.lead=null` it plays on."""
    figures = {}
    for name, more in (("waiting", ""), ("playing", "teacher.lead=null checkpoint.seconds=10")):
        with serving(f"env=pong threads=1 {more}", folder / name) as (process, _):
            readings = []
            for _ in range(4):
                time.sleep(30)
                disk = sum(path.stat().st_size for path in (folder / name).rglob("*") if path.is_file())
                steps = sum(line["steps"] for line in read_metrics(folder / name)[-1:])
                readings.append([steps, psutil.Process(process.pid).memory_info().rss / 1e6, disk / 1e6])
        figures[name] = dict(zip(("steps", "rss_mb", "disk_mb"), zip(*readings, strict=True), strict=True))
    return {"every_30_seconds": figures}


if __name__ == "__main__":
    studies = {study.__name__: study for study in (sittings, speed, idle)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    with tempfile.TemporaryDirectory() as temporary:
        write(f"teaching_{(name := parser.parse_args().study)}", studies[name](Path(temporary)))
