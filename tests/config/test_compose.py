import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from omegaconf import OmegaConf
from pydantic import ValidationError

from prefrl.config.compose import CONFIGS, compose, options
from prefrl.config.keys import GROUPS, leaves
from prefrl.config.resolving import draft, resolve
from prefrl.config.sections import settings_of
from prefrl.runs.directory import read_settings
from tests import toys

CHOICES = [{"env": "gym", group: option} for group in GROUPS for option in options(group)]


@pytest.mark.slow
@pytest.mark.parametrize("choices", CHOICES, ids=str)
def test_every_option_has_valid_settings_that_are_stored_as_they_are(choices):
    request = compose(choices)
    stored = draft(request).as_dict()
    assert settings_of(stored).as_dict() == stored
    assert {key: x for key, x in leaves(request.values).items() if x != "auto"}.items() <= leaves(stored).items()


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(CONFIGS.glob("env/*")), ids=lambda x: x.stem)
def test_every_tuning_names_options_that_exist_and_reaches_their_settings(path):
    task = {"env": path.stem}
    for condition, entry in OmegaConf.to_container(OmegaConf.load(path)).get("tuned", {}).items():
        words = dict(word.split("=") for word in condition.split())
        choices = {"learner": "classic", **task, **{group: words[group] for group in words.keys() & GROUPS}}
        resolved = resolve(compose(choices), None)
        values = leaves(resolved.settings.as_dict()) | dict.fromkeys(resolved.derived, "auto")
        assert {key: values[key] for key in leaves(entry)} == leaves(entry)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("choices", "key", "value"),
    [
        ({"env": "recall"}, "agent.gamma", 0.8),
        ({"env": "breakout", "method": "christiano"}, "agent.ent_coef", 0.01),
        ({"env": "recall", "agent": "dqn"}, "agent.gamma", 0.98),
        ({"env": "pendulum", "method": "christiano"}, "agent.ent_coef", 0.01),
        ({"env": "pong", "method": "christiano"}, "agent.ent_coef", 0.03),
        ({"env": "demo", "method": "pebble"}, "window", 100_000),
    ],
)
def test_a_method_wins_over_a_task_and_a_tuning_over_both(choices, key, value):
    assert leaves(compose(choices).values)[key] == value


def test_a_file_that_the_user_adds_wins_over_the_tunings():
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/own.yaml").write_text("# @package _global_\nagent: {gamma: 0.98}\n")
    agent = compose({"env": "recall", "experiment": "own"}, config_dir=Path("mine")).values["agent"]
    assert (agent["gamma"], agent["learning_rate"]) == (0.98, 2e-3)


def test_a_task_of_the_users_own_may_be_written_with_or_without_the_global_package():
    Path("mine/env").mkdir(parents=True)
    Path("mine/env/short.yaml").write_text("defaults: [gym, _self_]\nid: Pendulum-v1\n")
    whole = "# @package _global_\ndefaults: [gym, _self_]\nenv: {id: Pendulum-v1}\ntuned: {agent=sac: {steps: 7}}\n"
    Path("mine/env/whole.yaml").write_text(whole)
    short, whole = (compose({"env": x, "agent": "sac"}, config_dir=Path("mine")).values for x in ("short", "whole"))
    assert whole == {**short, "steps": 7} and short["env"]["id"] == "Pendulum-v1"


@pytest.mark.parametrize(
    ("named", "kept"),
    [
        ("stable_baselines3.DQN", {"standardise", "train_freq"}),
        ("sb3_contrib.TQC", {"standardise"}),
        ("examples.reinforce.Reinforce", set()),
    ],
)
def test_a_named_class_gets_the_default_agents_settings_only_if_they_are_related(named, kept):
    assert (
        compose({"env": "pong_sticky"}, {"agent._target_": named}).values["agent"].keys()
        & {"standardise", "train_freq"}
        == kept
    )


def test_the_printed_settings_are_those_of_the_run(cli):
    status, printed, _ = cli("train env=recall agent.memory=8 --cfg job")
    assert (status, yaml.safe_load(printed)) == (0, compose({"env": "recall"}, {"agent.memory": 8}).values)


def test_the_printed_settings_say_auto_where_the_task_will_decide(cli):
    unnamed, named = (yaml.safe_load(cli(f"train env=pendulum {x} --cfg job")[1]) for x in ("", "agent=sac"))
    assert (unnamed["agent"], unnamed["window"], named["agent"]["gamma"]) == ({"_target_": "auto"}, "auto", "auto")


def test_a_tuning_for_a_custom_reward_does_not_reach_a_custom_agent():
    values = compose({"env": "recall", "agent": "custom", "reward": "custom"}).values
    assert values["reward"]["updates_per_label"] == 0.5
    assert "updates_per_label" not in values["agent"]


def test_a_group_beside_the_env_wins_and_leaves_its_tunings_behind():
    assert toys.settings(env="pong").reward.network.target_.endswith("Cnn")
    assert toys.settings(env="pong", reward="mlp").reward == toys.settings(reward="mlp").reward


def test_settings_are_frozen():
    with pytest.raises(ValidationError, match="frozen"):
        toys.settings().eval.episodes = 3


@pytest.mark.slow
def test_a_users_folder_gives_python_and_the_command_line_the_same_run(train, cli):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/short.yaml").write_text("# @package _global_\nenv: {horizon: 30}\nwindow: ${steps}\n")
    Path("mine/teacher").mkdir()
    Path("mine/teacher/sloppy.yaml").write_text("defaults: [_self_, mistake]\nmistake: 0.4\nequal: 0.2\n")
    train("pendulum", {"experiment": "short"}, teacher="sloppy", config_dir="mine", run_dir="python")
    line = "train env=pendulum --config-dir mine -m +experiment=short teacher=sloppy steps=256 labels=12 run_dir=sweep"
    assert cli(line, tiny=True)[0] == 0
    first, second = (
        read_settings(x).as_dict() | {"run_dir": None} for x in (Path("python"), *Path("sweep").glob("+*"))
    )
    assert first == second
    assert (first["window"], first["env"]["horizon"], first["teacher"]["mistake"]) == (256, 30, 0.1)


APPLICATION = """
import json, dataclasses, hydra, prefrl
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig

Own = dataclasses.make_dataclass("Own", [("rate", int, 3)])
ConfigStore.instance().store("train", Own)
ConfigStore.instance().store("ppo", Own, "agent")

@hydra.main(None, "train", version_base="1.2")
def main(config):
    tiny = {"env.num_envs": 2, "eval.episodes": 0, "progress": False}
    labels = prefrl.train("pendulum", steps=512, labels=config.rate, config=tiny).summary["labels"]
    print(json.dumps([labels, hydra.compose("train").rate, HydraConfig.get().job.name, str(hydra.version.getbase())]))

main()
"""


@pytest.mark.slow
def test_train_works_inside_a_users_hydra_application_and_leaves_it_alone():
    Path("application.py").write_text(APPLICATION)
    done = subprocess.run([sys.executable, "application.py", "rate=5"], capture_output=True, text=True)
    assert json.loads(done.stdout or "null") == [5, 3, "application", "1.2"], done.stderr


def test_a_users_file_chooses_the_method_over_the_tasks_own():
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/own.yaml").write_text("# @package _global_\ndefaults:\n  - override /method: pebble\n")
    assert compose({"env": "mountaincar", "experiment": "own"}, config_dir=Path("mine")).choices["method"] == "pebble"
