import json
import subprocess
import sys
from pathlib import Path

import hydra
import pytest
from omegaconf import OmegaConf
from pydantic import ValidationError

from prefrl.config.compose import CONFIGS, compose, options
from prefrl.config.keys import GROUPS
from prefrl.runs.directory import read_settings, settings_of
from tests import toys

CHOICES = [{"env": "pong", group: option} for group in GROUPS for option in options(group)]


@pytest.mark.parametrize("choices", CHOICES, ids=str)
def test_every_option_is_composed_as_the_command_line_does_and_has_valid_settings(choices):
    with hydra.initialize_config_dir(str(CONFIGS), version_base="1.3"):
        config = hydra.compose("train", [f"{group}='{option}'" for group, option in choices.items()])
    assert compose(choices).values == OmegaConf.to_container(config, resolve=True)
    settings = settings_of(compose(choices).values)
    assert settings_of(settings.as_dict()) == settings


@pytest.mark.parametrize("preset", options("preset"))
def test_a_preset_has_a_file_for_each_tuning_of_the_presets_that_it_builds_on(preset):
    def tunings(name):
        own = {path.name for path in CONFIGS.glob(f"preset/{name}/*")}
        return own | {(path.parent, path.name.removeprefix(name)) for path in CONFIGS.glob(f"learner/*/{name}_*")}

    for base in OmegaConf.load(CONFIGS / f"preset/{preset}.yaml").get("defaults", []):
        assert tunings(base) <= tunings(preset)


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
    tiny = {"agent.n_steps": 32, "eval.episodes": 0, "progress": False}
    labels = prefrl.train("pendulum", steps=512, labels=config.rate, config=tiny).summary["labels"]
    print(json.dumps([labels, hydra.compose("train").rate, HydraConfig.get().job.name, str(hydra.version.getbase())]))

main()
"""


def test_train_works_inside_a_users_hydra_application_and_leaves_it_alone():
    Path("application.py").write_text(APPLICATION)
    done = subprocess.run([sys.executable, "application.py", "rate=5"], capture_output=True, text=True)
    assert json.loads(done.stdout or "null") == [5, 3, "application", "1.2"], done.stderr
