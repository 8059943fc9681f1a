import hydra
import pytest
from omegaconf import OmegaConf

from prefrl.settings.checks import check
from prefrl.settings.compose import CONFIGS, GROUPS, compose, options

CHOICES = [{"env": "pong", group: option} for group in GROUPS for option in options(group)]


@pytest.mark.parametrize("choices", CHOICES, ids=str)
def test_python_composes_what_hydra_does(choices):
    with hydra.initialize_config_dir(str(CONFIGS), version_base="1.3"):
        config = hydra.compose("train", [f"{group}='{option}'" for group, option in choices.items()])
    assert compose(choices) == OmegaConf.to_container(config, resolve=True)
    check(compose(choices))


def test_a_group_beside_the_env_wins_and_leaves_its_tunings_behind():
    assert compose({"env": "pong"})["reward"]["network"]["_target_"].endswith("Cnn")
    assert compose({"env": "pong", "reward": "mlp"})["reward"] == compose({"env": "gym"})["reward"]
