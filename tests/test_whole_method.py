"""An agent of one's own that learns from the comparisons, with no reward model."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import prefrl
from prefrl.runs.directory import read_metrics, read_summary
from tests import toys

pytestmark = pytest.mark.slow
CPL = {"agent": "custom", "agent._target_": "examples.cpl.Cpl", "reward": "none"}


class Follow(gym.Env):
    """The best action is the observation."""

    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.target = 0, self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.target, {}

    def step(self, action):
        reward, self.steps = -float(abs(action - self.target)[0]), self.steps + 1
        self.target = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.target, reward, False, self.steps == 20, {}


def test_it_learns_offline_from_random_play_and_resumes_exactly(cli):
    seen, actions = np.random.default_rng(0).uniform(-1, 1, (2, 2000, 1))
    steps = {"observations": seen, "actions": actions, "rewards": -abs(seen - actions)[:, 0]}
    np.savez("steps.npz", **steps, timeouts=np.arange(2000) % 20 == 19)
    line = "offline episodes=steps.npz " + " ".join(f"{key}={value}" for key, value in CPL.items())
    line += " +agent.cloning=10 +agent.rate=0.01 +agent.temperature=1.0 labels=300 fragment_length=1 round_steps=20"
    for more in ("steps=80 run_dir=whole", "steps=40 run_dir=broken", "steps=80 run_dir=broken"):
        status, _, errors = cli(f"{line} {more}")
        assert status == 0 and not errors, errors
    whole, broken = prefrl.load_agent("whole"), prefrl.load_agent("broken")
    assert toys.same_weights(whole.network, broken.network) and read_summary(Path("broken"))["labels"] == 300
    assert abs(whole.act(seen, True) - seen).mean() < 0.3  # Cloning that play would be off by 0.5.
    assert read_metrics(Path("whole"))[-1]["reward_accuracy"] is None


def test_it_gets_the_comparisons_as_it_plays(train):
    result = train(Follow, {**CPL, "agent.cloning": 0, "fragment_length": 2}, agent="custom", steps=1024)
    assert result.agent.updates > 0 and not (result.run_dir / "reward.safetensors").exists()


def test_an_agent_that_needs_a_reward_is_refused_without_one(train):
    with pytest.raises(prefrl.UsageError, match="reward=none needs an agent of your own"):
        train(Follow, reward="none")
