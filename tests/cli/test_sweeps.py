import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from prefrl.compute.hardware import available_cpus
from tests.conftest import TINY

pytestmark = pytest.mark.slow

SMALL = "env=cartpole steps=128 labels=4 eval.max_steps=20"


def summaries():
    return {path.parent.name: json.loads(path.read_text()) for path in Path("runs/sweep").glob("*/summary.json")}


def command(line):
    tiny = [f"{key}={value}" for key, value in TINY.items() if key != "threads"]
    return [sys.executable, "-m", "prefrl", "train", "-m", *tiny, *line.split()]


def test_joblib_runs_a_sweep_whose_jobs_share_the_cpus():
    line = "env=pong steps=64 labels=2 eval.episodes=0 seed=0,1 hydra/launcher=joblib hydra.launcher.n_jobs=2"
    subprocess.run(command(line), check=True)
    share = max(1, available_cpus() // 2)
    assert {(x["seed"], x["labels"], x["threads"]) for x in summaries().values()} == {(0, 2, share), (1, 2, share)}
    assert all(f"seed={x['seed']}" in name for name, x in summaries().items())


def test_a_failure_spares_the_others_and_a_resubmission_does_only_what_is_left(cli):
    status, _, errors = cli(f"train -m {SMALL} fragment_length=999,5", tiny=True)
    assert status == 2 and "fragment_length=999" in errors
    (first,) = summaries().items()
    assert cli(f"train -m device=cpu fragment_length=6,5 {SMALL}", tiny=True)[0] == 0
    assert len(summaries()) == 2 and first in summaries().items()


def test_optuna_gets_a_finite_number_from_each_job(cli):
    search = "hydra/sweeper=optuna hydra.sweeper.direction=maximize hydra.sweeper.n_trials=2 hydra.sweeper.n_jobs=1"
    assert cli(f"train -m {SMALL} {search} agent.gamma=interval(0.5,0.9)", tiny=True)[0] == 0
    best = max(x["true_return"] for x in summaries().values())
    results = Path("runs/sweep/optimization_results.yaml").read_text()
    assert f"best_value: {best}" in results and "\n  agent.gamma: 0." in results
    assert not any("agent_keys" in name for name in summaries())


def test_submitits_signal_requeues_a_job_that_then_resumes():
    line = "env=pendulum steps=3_200 labels=40 round_steps=64 agent.gradient_steps=1 agent.train_freq=16"
    sweep = subprocess.Popen(command(f"{line} hydra/launcher=submitit_local"))
    try:
        while sweep.poll() is None and not list(Path("runs/sweep").glob("*/checkpoints/0*")):
            time.sleep(0.05)
        (owner,) = Path("runs/sweep").glob("*/owner")
        first = int(owner.read_text().split()[1])
        os.kill(first, signal.SIGUSR2)
        assert sweep.wait(120) == 0
    finally:
        sweep.kill()
    assert [(x["steps"], x["labels"]) for x in summaries().values()] == [(3_200, 40)]
    assert any("Stopping after this round" in log.read_text() for log in Path("runs/sweep").glob(".submitit/*/*.err"))
