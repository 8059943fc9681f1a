import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from prefrl.config.compose import options

pytestmark = pytest.mark.slow


def summary(directory):
    return json.loads(Path(directory, "summary.json").read_text())


ELSEWHERE = {
    "dmc",
    "metaworld",
    "model",
    "function",
    "gym",
    "atari",
    "demo",
    "human",
    "sentiment",
    "dialogue",
    "prompts",
}
"""These need further settings, a person or a language model, and have tests of their own."""


@pytest.mark.parametrize("env", sorted({*options("env")} - ELSEWHERE))
def test_every_preset_completes_a_short_run(env, cli):
    status, _, errors = cli(f"train env={env} steps=128 labels=4 eval.max_steps=10 run_dir=run", tiny=True)
    assert (status, errors) == (0, "")
    assert summary("run")["labels"] == 4


def test_sticky_pong_completes_a_short_run_with_its_own_agent(cli):
    small = "env.num_envs=2 agent.buffer_size=256 agent.learning_starts=32 agent.gradient_steps=2 eval.episodes=2"
    status, _, errors = cli(f"train env=pong_sticky {small} steps=128 labels=4 eval.max_steps=10 run_dir=run")
    assert (status, errors, summary("run")["labels"]) == (0, "", 4)


@pytest.mark.parametrize(
    "choice", [f"{g}={x}" for g in ("method", "teacher", "queries") for x in options(g) if x not in ELSEWHERE]
)
def test_every_method_teacher_and_selector_completes_a_short_run(choice, cli):
    status, _, errors = cli(
        f"train env=pendulum {choice} steps=256 labels=9 env.num_envs=2 eval.episodes=1 run_dir=run"
    )
    assert (status, errors, summary("run")["labels"]) == (0, "", 9)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("env=cartpole lables=5", "no setting 'lables'. Did you mean 'labels'?"),
        ("env=cartpole +lables=5", "no setting 'lables'. Did you mean 'labels'?"),
        ("env=cartpole max_pairs=5", "Did you mean 'dataset.max_pairs'?"),
        ("env=cartpole agent.gama=0.9", "Did you mean 'agent.gamma'?"),
        ("env=pong env.action_repeat=2", "no setting 'env.action_repeat'. To pass"),
        ("env=cartpole reward.network.colour=2", "no setting 'reward.network.colour'. To pass"),
        ("env=cartpole rewrad=mlp", "Did you mean 'reward'?"),
        ("env=pnog", "Did you mean 'pong'?"),
        ("env=atari env.game=brekout", "Did you mean 'breakout'?"),
        ("env=gym env.id=Pendulun-v1", "Did you mean 'Pendulum-v1'?"),
        ("env=gym env.id=nowhere:Thing-v0", "No module named 'nowhere'"),
        ("env=gym env.id=CartPole-v1 fragment_length=501", "at most 500 steps"),
        ("env=cartpole steps=-5", "steps should be greater than or equal to 1; got -5"),
        ("env=cartpole labels=-1", "labels should be greater than or equal to 0; got -1"),
        ("env=cartpole device=gpu", "device should match pattern '^(auto|cpu|cuda"),
        ("env=cartpole run_dir=/dev/null/run", "Cannot write to run_dir=/dev/null/run"),
        ("env=cartpole labels_from=nowhere", "no comparisons at nowhere"),
        ("env=cartpole reward.network._target_=torch.nn.Lineer", "Did you mean 'Linear'?"),
        ("env=cartpole method=pebble", "SAC cannot take actions of Discrete(2). Add agent=ppo or agent=dqn."),
        ("env=pendulum agent=dqn", "Add agent=ppo or agent=sac."),
        ("env=pendulum agent=sac agent.memory=2", "rules out agent.memory"),
        ("env=pendulum method=peble", "Did you mean 'pebble'?"),
        ("env=pendulum queries=disagreement reward.members=1", "Add reward.members=3"),
        ("env=pendulum method=rune reward=true", "method.bonus needs an ensemble"),
        ("env=pendulum schedule.shape=hyperbolc", "Did you mean 'hyperbolic'?"),
        ("env=pendulum teacher=mistake teacher.mistake=2", "teacher.mistake should be less than or equal to 1"),
        ("env=pendulum reward=frozen", "needs a model, as in reward.path=RUN_DIR"),
        ("env=pendulum demos=nowhere.npz", "no file of episodes at nowhere.npz"),
        ("steps=5", "Name an environment"),
        pytest.param(
            "env=cartpole device=cuda",
            "Use device=cpu",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU"),
        ),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing_behind(arguments, message, cli, tmp_path):
    status, _, errors = cli(f"train {arguments}")
    assert status == 2
    assert message in errors
    assert len(errors.splitlines()) == 1
    assert not list(tmp_path.iterdir())


def test_a_finished_run_is_never_overwritten(cli):
    cli("train env=pendulum steps=64 labels=2 run_dir=run", tiny=True)
    before = summary("run")
    assert cli("train env=pendulum steps=64 labels=2 seed=1 run_dir=run", tiny=True)[0] == 2
    assert summary("run") == before


def test_a_sweep_takes_m_anywhere_and_its_jobs_equal_single_runs(cli):
    assert cli("train env=pendulum steps=64 labels=2 -m seed=1,2 reward=mlp,true run_dir=sweep", tiny=True)[0] == 0
    cli("train env=pendulum steps=64 labels=2 seed=2 run_dir=single", tiny=True)
    jobs = [summary(path.parent) for path in Path("sweep").glob("*/summary.json")]
    returns = {(job["seed"], job["labels"]): job["true_return"] for job in jobs}
    assert returns.keys() == {(1, 2), (2, 2), (1, 0), (2, 0)}
    assert returns[2, 2] == summary("single")["true_return"]


@pytest.mark.parametrize("arguments", ["--help", "train --help", "train env=pong steps=-1"])
def test_help_and_config_errors_do_not_wait_for_torch(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "prefrl", *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "Usage" in done.stdout or "Error: steps" in done.stderr
    assert "torch" not in done.stderr.split()
    assert "Traceback" not in done.stderr
