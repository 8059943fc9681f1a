"""A setting that the user gives either takes effect, or is named in a warning."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import A2C

from prefrl.config import fields
from prefrl.config.keys import leaves
from prefrl.recipes import launch
from prefrl.runs.run import Run
from tests import tiny

pytestmark = pytest.mark.slow

OFF_POLICY = "agent.learning_starts=16 agent.batch_size=8 agent.gradient_steps=1"


@pytest.mark.parametrize(
    ("config", "arguments"),
    [
        ({"teacher.mistake": 0.3}, {"teacher": lambda first, second: 1}),
        ({"agent.gamma": 0.5}, {"agent": A2C}),
        ({"env.num_envs": 3, "eval.episodes": 0, "env.workers": 0}, {"agent": A2C}),
        ({"demo.preferred": 5}, {}),
        ({"method.confidence": 0.5}, {}),
        ({"wandb.mode": "offline"}, {}),
        ({"env.on_end": "reset"}, {}),
        ({"env.instructions": "Which is calmer?"}, {}),
        ({"agent.encoder.units": 7}, {}),
        ({"agent.relabel_after": 0.5}, {"agent": "ppo"}),
        ({"teacher.mistake": 0.3}, {"reward": "true"}),
        ({"method.crop": 0.5}, {"reward": "true"}),
        ({"reward.members": 2}, {"reward": "true"}),
        ({"eval.every": 64, "eval.episodes": 0}, {}),
    ],
    ids=lambda x: next(iter(x), ""),
)
def test_a_setting_without_effect_is_named_before_the_first_round(config, arguments, train, caplog):
    def stop(metrics):
        raise KeyboardInterrupt

    made = {role: A2C("MlpPolicy", gym.make("Pendulum-v1")) if x is A2C else x for role, x in arguments.items()}
    with pytest.raises(KeyboardInterrupt):
        train("pendulum", config, on_round=stop, steps=128, **made)
    assert any(next(iter(config)) in line and "no effect" in line for line in caplog.messages)


def test_bfloat16_is_named_on_a_task_without_images(train, caplog, monkeypatch):
    monkeypatch.setattr("prefrl.compute.hardware._cpu_has_bfloat16", lambda: True)
    train("pendulum", {"precision": "bfloat16", "device": "cpu"}, steps=128)
    assert caplog.messages == ["precision has no effect: that needs image layers or a language model."]


def test_settings_that_take_effect_bring_no_warning(train, caplog):
    train("pendulum", {"teacher.mistake": 0.3, "agent.gamma": 0.5, "reward.members": 2, "eval.every": 128})
    assert caplog.messages == []


def test_a_resumed_run_warns_only_of_what_has_changed(train, caplog):
    train("pendulum", {"demo.share": 0.5}, run_dir="run", steps=128)
    caplog.clear()
    train("pendulum", {"demo.share": 0.5, "wandb.mode": "offline"}, run_dir="run")
    assert caplog.messages == ["wandb.mode has no effect: that needs wandb.project."]


@pytest.mark.parametrize(
    "line",
    [
        "train env=pendulum agent.n_steps=16 method=prefppo method.pseudo_labels=1 method.crop=0.8 method.explore=0.1",
        "train env=hopper agent=ppo reward=true eval.every=64",
        f"train env=pendulum method=qpa method.reset_updates=1 {OFF_POLICY}",
        f"train env=cartpole method=rime agent=qlambda {OFF_POLICY}",
        "train env=pong agent.n_steps=16 agent.batch_size=16",
        "train env=demo agent.n_steps=16 teacher.lead=null teacher.port=0 wait_seconds=0",
        "train env=prompts env.model=model env.prompts=prompts.txt env.score=tests.tiny.letters agent.lora.rank=2",
        "offline episodes=steps.npz env=pendulum",
    ],
)
def test_no_part_reads_a_setting_later_that_was_said_to_have_no_effect(line, cli, monkeypatch):
    """The reads of the whole run are compared with those that were made before it began."""

    def idle(settings, reads):
        return {key for key in leaves(settings.as_dict()) if fields._why_unused(settings, key.split("."), reads)}

    def execute(run, on_round):
        with launch.noting_reads() as later:
            summary = original(run, on_round)
        settings, before = noted.pop()
        assert idle(settings, before) == idle(settings, before | later)
        return summary

    noted, original = [], Run.execute
    monkeypatch.setattr(launch, "warn_of_unused", lambda settings, given, reads: noted.append((settings, reads)))
    monkeypatch.setattr(Run, "execute", execute)
    tiny.save("model")
    Path("prompts.txt").write_text("One:\nTwo:\n")
    np.savez("steps.npz", observations=np.ones((99, 3)), actions=np.zeros((99, 1)), rewards=np.arange(99))
    assert cli(f"{line} steps=128 labels=4 env.num_envs=2 eval.episodes=1 eval.max_steps=5 run_dir=run")[0] == 0
    assert not noted and Path("run/summary.json").exists()
