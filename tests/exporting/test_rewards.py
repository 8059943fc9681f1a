"""A reward that leaves prefrl is that of the run, or says what it lacks."""

import json

import gymnasium as gym
import numpy as np
import onnx
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv

import prefrl
from prefrl import LearnedReward, UsageError
from tests.exporting.test_exporting import run_graph

pytestmark = pytest.mark.slow


class Ledge(gym.Env):
    """Steps left or right, and falls off at either side."""

    observation_space = spaces.Dict(place=spaces.Discrete(9, start=-4), wind=spaces.Box(-1, 1, (2,)))
    action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.clock = 0
        return self.look(), {}

    def step(self, action):
        self.place, self.clock = self.place + action, self.clock + 1
        return self.look(), float(self.place), abs(self.place) == 4, self.clock == 20, {}

    def look(self):
        return {"place": self.place, "wind": self.np_random.uniform(-1, 1, 2).astype(np.float32)}


class Twice(gym.Wrapper):
    action_repeat = 2

    def step(self, action):
        *_, terminated, truncated, _ = result = self.env.step(action)
        return result if terminated or truncated else self.env.step(action)


@pytest.fixture(scope="module")
def run_dir(tmp_path_factory):
    config = {"env.action_repeat": 2, "env.num_envs": 2, "eval.episodes": 0, "progress": False, "reward.members": 1}
    config |= {"agent.n_steps": 32, "agent.batch_size": 64, "agent.n_epochs": 1, "threads": 1}
    folder = tmp_path_factory.mktemp("ledge") / "run"
    return prefrl.train(Ledge, agent="ppo", steps=128, labels=12, run_dir=folder, config=config).run_dir


def test_the_graph_gives_the_wrappers_rewards_for_the_tasks_own_steps(run_dir, cli):
    env, steps = LearnedReward(Twice(Ledge()), run_dir), []
    obs = env.reset(seed=0)[0]
    for action in (-1, 0, 1, 1, 1):
        after, reward, terminated, _, _ = env.step(action)
        steps.append((obs["place"], obs["wind"], action, after["place"], after["wind"], terminated, reward))
        obs = after
    *columns, rewards = map(np.array, zip(*steps, strict=True))
    names = ["obs.place", "obs.wind", "action", "next_obs.place", "next_obs.wind", "terminated"]

    status, printed, _ = cli(f"export {run_dir} reward.onnx --reward")
    assert status == 0 and "terminated" in printed and "for 2 steps" in printed and terminated
    np.testing.assert_allclose(run_graph("reward.onnx", **dict(zip(names, columns, strict=True))), rewards, atol=1e-4)
    graph = onnx.load("reward.onnx")
    assert "terminated" not in [x.name for x in graph.graph.initializer]
    assert {x.key: json.loads(x.value) for x in graph.metadata_props}["action_repeat"] == 2


def test_a_model_that_knows_of_endings_requires_them(run_dir):
    model, obs = prefrl.load_reward(run_dir), {"place": np.array([8]), "wind": np.zeros((1, 2), np.float32)}
    arrays = obs, np.array([2]), obs
    seen = {key: torch.as_tensor(x) for key, x in obs.items()}
    tensors = seen, torch.tensor([2]), seen
    for call, step in [(model, arrays), (model.spread, arrays), (model.module(), tensors)]:
        with pytest.raises(UsageError, match="terminated"):
            call(*step)
    assert model(*arrays, True) != model(*arrays, False)


@pytest.mark.parametrize("batch", [lambda makers: makers[0](), DummyVecEnv, gym.vector.SyncVectorEnv])
def test_the_wrapper_takes_only_a_task_that_repeats_as_the_run_did(batch, run_dir):
    with pytest.raises(UsageError, match="repeat an action 2 times"):
        LearnedReward(batch([Ledge]), run_dir)
    for make in (lambda: Twice(Ledge()), lambda: prefrl.make_env(run_dir)):
        LearnedReward(batch([make]), run_dir).reset()
