"""Runs that a release left behind go on under the commands that started them, whatever the presets say today."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file

from prefrl.config import compose

FOLDER = Path(__file__).parent / "commands"
COMMANDS = yaml.safe_load((FOLDER / "commands.yaml").read_text())


def calmer(first, second, discount=0.5):
    """The saved config holds the oracle's discount of 1, which the release did not pass on."""
    return float(abs(first.actions).sum() * discount < abs(second.actions).sum())


def command(kind, name):
    return f"train {COMMANDS['common']} {COMMANDS[kind][name]} run_dir={name}"


def contents(run_dir):
    return {path: path.read_bytes() for path in Path(run_dir).rglob("*") if path.is_file() and path.name != "lock"}


@pytest.fixture(autouse=True)
def _retuned(tmp_path, monkeypatch):
    """Changes budgets and tunings, and adds keys that the old commands add themselves or never knew."""
    shutil.copytree(FOLDER, tmp_path, dirs_exist_ok=True)
    configs = shutil.copytree(compose.CONFIGS, tmp_path / "retuned")
    monkeypatch.setattr(compose, "CONFIGS", configs)
    for preset in ("pendulum", "cartpole"):
        (configs / f"preset/{preset}.yaml").write_text("# @package _global_\nsteps: 999_000\nround_steps: 16\n")
        (configs / f"preset/{preset}/ppo.yaml").write_text(
            "gamma: 0.5\ntarget_kl: 1e-9\npolicy_kwargs: {log_std_init: 1}"
        )
    (configs / "teacher/mistake.yaml").write_text("defaults: [oracle, _self_]\nmistake: 0.45\n")


@pytest.mark.parametrize("resume", [False, True], ids=["its command", "prefrl resume"])
@pytest.mark.parametrize("name", COMMANDS["stopped"])
def test_a_stopped_run_ends_as_the_release_ended_it(name, resume, cli):
    status, _, errors = cli(f"resume {name}" if resume else command("stopped", name))
    assert status == 0, errors
    weights, released = load_file(f"{name}/agent.safetensors"), map(load_file, FOLDER.glob(f"{name}*.safetensors"))
    expected = min(released, key=lambda own: sum((own[key] - weights[key]).abs().sum() for key in own))
    torch.testing.assert_close(weights, expected, atol=1e-4, rtol=1e-3)
    assert json.loads(Path(name, "summary.json").read_text())["labels"] == 12


@pytest.mark.parametrize("line", [command("finished", "pendulum"), "train env=pendulum run_dir=pendulum"])
def test_a_finished_run_stays_finished(line, cli):
    before = contents("pendulum")
    assert cli(line)[0] == 0
    assert contents("pendulum") == before


@pytest.mark.parametrize(
    "choice", ["env=pendulum", "teacher=myopic", "agent=dqn", "reward=true", "queries=entropy", "method=prefppo"]
)
def test_another_choice_of_group_is_refused(choice, cli):
    before = contents("cartpole")
    status, _, errors = cli(f"train {'' if 'env=' in choice else 'env=cartpole'} {choice} run_dir=cartpole")
    assert status == 2 and choice in errors
    assert contents("cartpole") == before
