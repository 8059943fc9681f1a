"""What the experiments share: running a job, timing a call, and writing a result."""

import json
import platform
import re
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import yaml

from prefrl.compute.hardware import CPU, available_cpus
from prefrl.config.compose import compose
from prefrl.config.keys import GROUPS
from prefrl.config.resolving import draft
from prefrl.config.sections import TrainSettings
from prefrl.envs.task import build_task
from prefrl.recipes.job import Job, derive_for_play
from prefrl.runs.directory import read_metrics
from prefrl.runs.planning import plan
from prefrl.runs.provenance import commit, versions

RESULTS = Path(__file__).parent / "results"
PEERS = Path(__file__).parent / "peers"
_COMMIT = commit()


def train(overrides: Sequence[str], run_dir: Path) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The summary and metrics of `prefrl train`, in a process of its own. A finished run is only read."""
    if not (run_dir / "summary.json").exists():
        command = [sys.executable, "-m", "prefrl", "train", *overrides, f"run_dir={run_dir}", "progress=false"]
        subprocess.run(command, check=True)
    return json.loads((run_dir / "summary.json").read_text()), read_metrics(run_dir)


def preset(overrides: Mapping[str, Any] | None = None, **choices: str) -> TrainSettings:
    """Returns the settings of `prefrl train GROUP=OPTION ... KEY=VALUE ...`."""
    return draft(compose(choices, overrides))


def derived(overrides: Mapping[str, Any] | None = None, **choices: str) -> TrainSettings:
    """Returns those settings with the ones that a run derives from its task."""
    with ExitStack() as stack:
        job = Job(plan(compose(choices, overrides)), CPU, stack, None)
        task = stack.enter_context(closing(build_task(job.settings.env)))
        derive_for_play(job, task, task.probe(), None)
    return job.settings


def parsed(line: str) -> TrainSettings:
    """Returns the settings of `prefrl train LINE`."""
    given = dict(word.lstrip("+").split("=", 1) for word in line.split())
    overrides = {key: yaml.safe_load(value) for key, value in given.items() if key not in GROUPS}
    return preset(overrides, **{key: value for key, value in given.items() if key in GROUPS})


def peer(python: str, script: str, work: Mapping[str, Any]) -> dict[str, Any]:
    """Runs a script of `peers/` in the peer's own environment. Its last line of output is the result."""
    done = subprocess.run([python, PEERS / script, json.dumps(work)], check=True, stdout=subprocess.PIPE, text=True)
    return json.loads(done.stdout.splitlines()[-1])


def best_seconds(call: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return min(times)


def write(name: str, figures: Mapping[str, Any], keep_others: bool = False) -> None:
    """With `keep_others`, the file keeps those of its entries that `figures` lacks."""
    if keep_others and (path := RESULTS / f"{name}.json").exists():
        figures = {**json.loads(path.read_text()), **figures}
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    hardware = {"cpu": model[1] if model else platform.processor(), "cpus": available_cpus()}
    figures = json.loads(json.dumps(figures), parse_float=lambda text: float(f"{float(text):.5g}"))
    text = json.dumps({**figures, "hardware": hardware, "versions": versions(), "commit": _COMMIT}, indent=1)
    text = re.sub(r"\[[^\[\]{}]*\]", lambda flat: " ".join(flat[0].split()), text)
    (RESULTS / f"{name}.json").write_text(text + "\n")
    print(text)
