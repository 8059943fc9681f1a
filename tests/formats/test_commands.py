"""Runs that a release left behind go on under the commands that started them, whatever the presets say today."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from prefrl.config import compose
from prefrl.runs.directory import read_metrics, read_settings

pytestmark = pytest.mark.slow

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
    for task in ("pendulum", "cartpole"):
        own = yaml.safe_load((configs / f"env/{task}.yaml").read_text()) | {"steps": 999_000, "round_steps": 16}
        own["tuned"] = {"agent=ppo": {"agent": {"gamma": 0.5, "target_kl": 1e-9, "policy_kwargs": {"log_std_init": 1}}}}
        (configs / f"env/{task}.yaml").write_text("# @package _global_\n" + yaml.safe_dump(own))
    (configs / "teacher/mistake.yaml").write_text("defaults: [oracle, _self_]\nmistake: 0.45\n")


@pytest.mark.parametrize("resume", [False, True], ids=["its command", "prefrl resume"])
@pytest.mark.parametrize("name", COMMANDS["stopped"])
def test_a_stopped_run_goes_on_under_its_own_settings(name, resume, cli):
    settings, rounds = read_settings(Path(name)), read_metrics(Path(name))
    status, _, errors = cli(f"resume {name}" if resume else command("stopped", name))
    assert status == 0, errors
    assert (read_settings(Path(name)), read_metrics(Path(name))[: len(rounds)]) == (settings, rounds)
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
