import pickle
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
from gymnasium import spaces
from onnx.reference import ReferenceEvaluator
from stable_baselines3 import PPO

import prefrl
from prefrl.core import to_columns
from prefrl.feedback.sources import open_comparisons
from tests import toys
from tests.agents.test_starting import start, stock

pytestmark = pytest.mark.slow

DICT = spaces.Dict(place=spaces.Box(90, 110, (2,)), lit=spaces.Discrete(3))
FAR = spaces.Box(np.float32([10, -1]), np.float32([30, 1]))
TASKS = {
    "ppo vectors": ("CartPole-v1", "ppo"),
    "ppo dict": (partial(toys.Noise, DICT, FAR), "ppo"),
    "ppo atari": ("pong", "ppo"),
    "sac vectors": ("Pendulum-v1", "sac"),
    "qlambda vectors": ("CartPole-v1", "qlambda"),
    "qlambda atari": ("pong", "qlambda"),
}
WITHOUT_PREFRL = """
import pickle, sys
sys.modules["prefrl"] = None
import stable_baselines3
model = getattr(stable_baselines3, sys.argv[1]).load("agent.zip", custom_objects={"buffer_size": 8})
pickle.dump(model.predict(pickle.load(open("seen", "rb")), deterministic=True)[0], open("actions", "wb"))
model.save("again.zip")
"""


def stock_actions(algorithm, seen):
    Path("seen").write_bytes(pickle.dumps(seen))
    subprocess.run([sys.executable, "-c", WITHOUT_PREFRL, algorithm], check=True)
    return pickle.loads(Path("actions").read_bytes())


def run_graph(path, **inputs):
    """ONNX's own evaluator, since onnxruntime sends telemetry once it is imported."""
    onnx.checker.check_model(path, full_check=True)
    return ReferenceEvaluator(path).run(None, inputs)[0]


def rows(observations, which):
    return {k: x[which] for k, x in observations.items()} if isinstance(observations, dict) else observations[which]


@pytest.mark.parametrize("name", TASKS)
def test_the_files_give_our_actions_and_rewards_without_prefrl(name, train, cli):
    env, agent = TASKS[name]
    config = (
        {"agent.n_steps": 16, "agent.batch_size": 16}
        if agent == "ppo"
        else {"agent.learning_starts": 200, "agent.buffer_size": 512, "agent.gradient_steps": 2}
    )
    config |= {"reward.members": 1} if "dict" in name else {}
    config |= {"eval.episodes": 0, "eval.deterministic": True, "reward.updates_per_label": 0.2}
    result = train(env, config, agent=agent)
    sides = [side.played() for c in open_comparisons(result.run_dir) for side in c.query.open()]
    steps = max(sides, key=lambda x: (x.terminated, len(x)))
    seen, after = rows(steps.observations, slice(-1)), rows(steps.observations, slice(1, None))
    actions = result.agent.predict(seen, deterministic=True)[0]

    status, printed, _ = cli(f"export {result.run_dir} agent.zip --agent")
    algorithm = {"ppo": "PPO", "sac": "SAC", "qlambda": "DQN"}[agent]
    assert status == 0 and f"{algorithm}.load" in printed
    np.testing.assert_allclose(stock_actions(algorithm, seen), actions, atol=1e-4)
    assert cli(f"export {result.run_dir} agent.onnx --agent")[0] == 0
    np.testing.assert_allclose(run_graph("agent.onnx", **to_columns(seen)), actions, atol=1e-4)

    if agent == "ppo":
        assert cli(f"export {result.run_dir} reward.onnx --reward")[0] == 0
        inputs = {**to_columns(seen), "action": steps.actions, **{f"next_{k}": x for k, x in to_columns(after).items()}}
        if result.reward.knows_endings:
            inputs["terminated"] = steps.terminated & (np.arange(len(steps)) == len(steps) - 1)
        expected = result.reward.score([steps]).mean(axis=0)
        np.testing.assert_allclose(run_graph("reward.onnx", **inputs), expected, atol=1e-4)
    if "vectors" in name:
        again = start(env, "agent.zip", steps=2, callbacks=[lambda run: run.stop()])
        np.testing.assert_allclose(
            prefrl.load_agent(again.run_dir).predict(seen, deterministic=True)[0], actions, atol=1e-4
        )


def test_the_statistics_of_a_start_leave_with_the_agent(cli):
    seen = stock(PPO, "Pendulum-v1")[1]
    actions = start("pendulum").agent.predict(seen, deterministic=True)[0]
    assert cli("export run agent.zip --agent")[0] == cli("export run agent.onnx --agent")[0] == 0
    np.testing.assert_allclose(
        [stock_actions("PPO", seen), run_graph("agent.onnx", obs=seen)], [actions] * 2, atol=1e-4
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("agent.pt --agent", "agent.zip or agent.onnx"),
        ("agent.zip", "add --agent"),
        ("reward.zip --reward", "Name the file reward.onnx"),
        ("run/config.yaml --agent", "exists"),
    ],
)
def test_a_wrong_name_is_refused(arguments, message, train, cli):
    train(toys.Match, run_dir="run", steps=32, labels=2)
    status, _, errors = cli(f"export run {arguments}")
    assert status == 2 and message in errors


def test_a_file_states_the_running_statistics_of_the_runs_wrappers(train, cli):
    config = {"env.wrappers": ["gymnasium.wrappers.NormalizeObservation"], "eval.episodes": 0}
    config |= {"agent.n_steps": 16, "agent.batch_size": 16, "agent.n_epochs": 1}
    train("Pendulum-v1", config, agent="ppo", run_dir="run", steps=32, labels=2)
    assert "running_statistics" in cli("export run agent.zip --agent")[1]
    mean = prefrl.make_env("run").get_wrapper_attr("obs_rms").mean
    assert mean.any() and PPO.load("agent.zip").running_statistics["0.mean"] == pytest.approx(mean)
