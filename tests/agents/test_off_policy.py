import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.buffers import ReplayBuffer

import prefrl
from prefrl.agents.recorder import Recorder
from prefrl.agents.sb3 import replay
from prefrl.agents.sb3.off_policy import OffPolicyAgent
from prefrl.agents.sb3.replay import FrameBuffer
from tests import toys

SMALL = {"agent.learning_starts": 32, "agent.batch_size": 16, "agent.gradient_steps": 1}


class Formula:
    """Depends on its version, and on every part of a transition."""

    version = context = 1

    def __call__(self, obs, action, next_obs):
        return self.version * 10 + obs[..., 0] + 3 * action[..., 0] + 5 * next_obs[..., 2]

    def score(self, trajectories):
        return np.concatenate([self(x.observations[:-1], x.actions, x.observations[1:]) for x in trajectories])[None]


def make_agent(algorithm, make, relabel_after=0.0, **settings):
    envs = toys.batch([lambda: toys.standard(make())] * 2)
    recorder = Recorder(envs, 0, has_reward=True)
    model = algorithm("MlpPolicy", recorder, train_freq=3, gradient_steps=0, **settings)
    return OffPolicyAgent(model, recorder, 0, relabel_after)


@pytest.mark.parametrize("capacity", [1000, 50])
def test_after_a_refit_no_replayed_reward_is_stale(capacity, monkeypatch):
    monkeypatch.setattr(replay, "_SLICE_STEPS", 7)
    agent = make_agent(SAC, lambda: gym.make("Pendulum-v1", max_episode_steps=10), buffer_size=capacity)
    reward = Formula()
    agent.collect(60)
    for reward.version in (1, 1, 2, 3):
        agent.train(reward, 12, 0, 100)
        batch = agent.model.replay_buffer.sample(2000)
        assert batch.actions.abs().max() <= 1
        expected = reward(batch.observations, 2 * batch.actions, batch.next_observations)
        torch.testing.assert_close(batch.rewards[:, 0], expected, atol=1e-4, rtol=0)


def test_relabelling_can_wait_until_a_share_of_the_buffer_is_new():
    agent = make_agent(SAC, lambda: gym.make("Pendulum-v1"), relabel_after=0.4, buffer_size=60)
    reward, oldest = Formula(), []
    agent.collect(60)
    for reward.version in (10, 20, 30, 40, 40):
        agent.train(reward, 12, 0, 1000)
        oldest.append(round(agent.model.replay_buffer.rewards.min() / 100))
    assert oldest == [1, 1, 3, 3, 4]


def test_relabelling_gives_a_sequence_model_its_history_and_no_more(monkeypatch):
    monkeypatch.setattr(replay, "_SLICE_STEPS", 4)
    agent = make_agent(DQN, lambda: toys.Counter(5), buffer_size=100)
    reward = toys.trainer("transformer", toys.Signature(toys.Counter.observation_space, spaces.Discrete(2)))
    agent.train(reward, 24, 0, 100)
    fresh = agent.model.replay_buffer.rewards.copy()
    agent.model.replay_buffer.rewards[:] = 0
    replay.relabel(agent.model, reward)
    np.testing.assert_allclose(agent.model.replay_buffer.rewards, fresh, atol=1e-5)


def test_frames_are_stored_once_and_sampled_as_the_stock_buffer_would():
    space, rng = spaces.Box(0, 255, (4, 40, 40), np.uint8), np.random.default_rng(0)
    frames = rng.integers(256, size=(2, 305, 40, 40), dtype=np.uint8)
    stock, ours = (kind(400, space, spaces.Discrete(2), "cpu", n_envs=2) for kind in (ReplayBuffer, FrameBuffer))
    tracemalloc.start()
    for step in range(300):
        stacks = frames[:, step : step + 4], frames[:, step + 1 : step + 5]
        for buffer in (stock, ours):
            buffer.add(*(stacks[::-1] if step == 250 else stacks), np.ones(2), np.ones(2), np.zeros(2), [{}, {}])
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 1.15 * 400 * 40 * 40
    samples = []
    for buffer in (stock, ours):
        np.random.seed(0)
        samples.append(buffer.sample(2000)[:5])
    torch.testing.assert_close(*samples)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("observations", "actions", "agent"),
    [
        (spaces.Box(0, 255, (12, 14, 3), np.uint8), spaces.Discrete(2), "dqn"),
        (spaces.Dict(a=spaces.Discrete(3), b=spaces.Box(0, 255, (9, 9), np.uint8)), spaces.Box(-2, 2, (2,)), "sac"),
        (spaces.Discrete(3), spaces.Box(-2, 2, (2, 2)), "sac"),
    ],
)
def test_other_spaces_pretrain_train_and_load_back(observations, actions, agent, train):
    result = train(lambda: toys.Noise(observations, actions), {**SMALL, "method.pretrain": True}, agent=agent)
    assert result.agent._n_updates > 0
    assert toys.same_weights(prefrl.load_agent(result.run_dir).policy, result.agent.policy)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings"),
    [("TQC", {"learning_starts": 32}), ("TRPO", {"n_steps": 16, "batch_size": 32})],
)
def test_sb3_contrib_plugs_in_through_target(name, settings, train):
    config = {"agent._target_": f"sb3_contrib.{name}", **{f"agent.{key}": value for key, value in settings.items()}}
    result = train("pendulum", config, agent="custom", steps=128)
    assert result.agent._n_updates > 0
    assert type(prefrl.load_agent(result.run_dir)).__name__ == name


@pytest.mark.slow
def test_dqn_learns_from_comparisons_as_its_exploration_falls(train):
    agent, rates = DQN("MlpPolicy", toys.Match(), 3e-3, gamma=0.1, exploration_fraction=1.0, seed=0), []
    config = {"fragment_length": 4, "eval.episodes": 10}
    note = lambda _: rates.append(agent.exploration_rate)  # noqa: E731
    result = train(toys.Match, config, agent=agent, steps=1200, labels=120, on_round=note)
    assert result.summary["true_return"] > 18
    assert rates == pytest.approx([1, 0.525, 0.2875, 0.05])


@pytest.mark.slow
def test_a_seed_fixes_the_weights(train):
    first, second = (train("pendulum", {**SMALL, "method": "rune"}, agent="sac") for _ in range(2))
    assert toys.same_weights(first.agent.policy, second.agent.policy)
