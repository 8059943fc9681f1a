import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN, SAC, TD3
from stable_baselines3.common.buffers import ReplayBuffer

import prefrl
from prefrl.play import replay
from prefrl.play.objective import Objective
from prefrl.play.recorder import Recorder
from tests import toys
from tests.playing import agent_of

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
    return agent_of(model, relabel_after=relabel_after)


@pytest.mark.parametrize("capacity", [1000, 50])
def test_after_a_refit_no_replayed_reward_is_stale(capacity, monkeypatch):
    monkeypatch.setattr(replay, "_SLICE_STEPS", 7)
    agent = make_agent(SAC, lambda: gym.make("Pendulum-v1", max_episode_steps=10), buffer_size=capacity)
    reward = Formula()
    agent.collect(60)
    for reward.version in (1, 1, 2, 3):
        agent.train(reward, 12, 0, 100)
        batch = agent.learner.model.replay_buffer.sample(2000)
        assert batch.actions.abs().max() <= 1
        expected = reward(batch.observations, 2 * batch.actions, batch.next_observations)
        torch.testing.assert_close(batch.rewards[:, 0], expected, atol=1e-4, rtol=0)


def test_relabelling_can_wait_until_a_share_of_the_buffer_is_new():
    agent = make_agent(SAC, lambda: gym.make("Pendulum-v1"), relabel_after=0.4, buffer_size=60)
    reward, oldest = Formula(), []
    agent.collect(60)
    for reward.version in (10, 20, 30, 40, 40):
        agent.train(reward, 12, 0, 1000)
        oldest.append(round(agent.learner.model.replay_buffer.rewards.min() / 100))
    assert oldest == [1, 1, 3, 3, 4]


def test_relabelling_gives_a_sequence_model_its_history_and_no_more(monkeypatch):
    monkeypatch.setattr(replay, "_SLICE_STEPS", 4)
    agent = make_agent(DQN, lambda: toys.Counter(5), buffer_size=100)
    reward = toys.trainer("transformer", toys.Signature(toys.Counter.observation_space, spaces.Discrete(2)))
    agent.train(reward, 24, 0, 100)
    fresh = agent.learner.model.replay_buffer.rewards.copy()
    agent.learner.begin(Objective({"learned": 2.0}, reward, version="doubled"), 24, 100)
    np.testing.assert_allclose(agent.learner.model.replay_buffer.rewards, 2 * fresh, atol=1e-5)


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
@pytest.mark.parametrize("named", ["stable_baselines3.SAC", "sb3_contrib.TQC"])
def test_a_class_that_gets_the_settings_of_sac_is_not_handed_those_of_our_critics(named, train):
    result = train("pendulum", {"agent._target_": named, "agent.learning_starts": 32}, agent="auto", steps=128)
    assert type(result.agent).__name__ == named.rpartition(".")[2] and result.agent._n_updates > 0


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


class Plain(ReplayBuffer):
    pass


def test_a_buffer_of_the_users_own_class_is_filled_relabelled_and_sampled():
    def make():
        return make_agent(
            SAC, lambda: gym.make("Pendulum-v1", max_episode_steps=3), buffer_size=50, replay_buffer_class=Plain
        )

    agent, reward = make(), Formula()
    agent.collect(60)
    reward.version = 2
    agent.train(reward, 12, 0, 100)
    (resumed := make()).load_state_dict(agent.state_dict())
    for buffer in (agent.learner.model.replay_buffer, resumed.learner.model.replay_buffer):
        batch = buffer.sample(500)
        expected = reward(batch.observations, 2 * batch.actions, batch.next_observations)
        torch.testing.assert_close(batch.rewards[:, 0], expected, atol=1e-4, rtol=0)
        assert (type(buffer), buffer.pos, buffer.full, batch.dones.any()) == (Plain, 11, True, False)


def test_a_deterministic_policy_explores_though_it_was_given_no_noise():
    agent = make_agent(TD3, lambda: gym.make("Pendulum-v1"), buffer_size=500, learning_starts=0)
    gaps = [x.actions - agent.learner.model.predict(x.observations[:-1])[0] for x in agent.collect(300)]
    assert np.concatenate(gaps).std() == pytest.approx(0.2, rel=0.2)


@pytest.mark.slow
def test_a_trained_model_can_go_on_learning_in_its_own_environment(train):
    model = SAC(
        "MlpPolicy", "Pendulum-v1", learning_starts=8, batch_size=8, train_freq=8, policy_kwargs={"net_arch": [8]}
    )
    train("pendulum", agent=model, steps=64, labels=4, config={"fragment_length": 4})
    updates = model._n_updates
    model.learn(32)
    model.save_replay_buffer("replay.pkl")
    model.load_replay_buffer("replay.pkl")
    assert model._n_updates > updates and model.replay_buffer.size() == 96
