import copy
from itertools import pairwise

import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv

from prefrl.agents.recorder import Recorder
from prefrl.agents.reward_source import RewardSource
from prefrl.agents.sb3 import internals, ppo
from prefrl.agents.sb3.on_policy import OnPolicyAgent
from prefrl.compute.randomness import GlobalStream
from tests import toys


class Constant:
    version = context = 1

    def __init__(self):
        self.calls = 0

    def score(self, trajectories):
        self.calls += 1
        return np.full((1, sum(map(len, trajectories))), -7.0)


def counter(**settings):
    return toys.standard(toys.Counter(**settings))


def make_agent(makers):
    recorder = Recorder(toys.batch(makers), 0, has_reward=True)
    return OnPolicyAgent(PPO("MlpPolicy", recorder, n_steps=8, batch_size=8, n_epochs=1, seed=0), recorder, 0)


@pytest.mark.parametrize("terminates", [False, True])
def test_the_last_transition_has_the_terminal_observation(terminates):
    pieces = make_agent([lambda: counter(terminates=terminates)]).collect(16)
    assert [(x.episode, x.start, x.observations[:, 0].tolist()) for x in pieces[:4]] == [
        (0, 0, [0, 1, 2, 3]),
        (1, 0, [0, 1, 2, 3]),
        (2, 0, [0, 1, 2]),
        (2, 2, [2, 3]),
    ]


def test_the_agent_sees_only_the_model_and_the_teacher_only_the_truth():
    agent, reward = make_agent([lambda: counter(terminates=True)] * 2), Constant()
    played = agent.train(reward, 32, 0, 32)
    assert set(agent.model.rollout_buffer.rewards.ravel()) == {-7}
    assert {x for piece in played for x in piece.privileged["true_reward"]} == {1}
    assert reward.calls == 2


def test_advantages_equal_stock_ppos_across_a_truncation(monkeypatch):
    monkeypatch.setattr(ppo, "is_plain", lambda model: False)  # The quick play draws other random numbers.
    makers = [lambda: counter(horizon=3, reward=2.0), lambda: counter(horizon=5, reward=-1.0)]
    agent, stock = make_agent(makers), PPO("MlpPolicy", DummyVecEnv(makers), n_steps=8, batch_size=8, seed=0)
    agent.model.n_epochs = stock.n_epochs = 1
    agent.train(toys.true_reward(), 16, 0, 16)
    with GlobalStream(0, stock.device).active():
        stock.learn(16)
    assert not set(stock.rollout_buffer.rewards.ravel()) <= {2, -1}
    np.testing.assert_allclose(agent.model.rollout_buffer.advantages, stock.rollout_buffer.advantages, atol=1e-5)
    torch.testing.assert_close(agent.model.policy.state_dict(), stock.policy.state_dict())


def test_the_rate_falls_over_the_run_and_real_steps_are_reported(train):
    agent, rates = PPO("MlpPolicy", toys.Match(), lambda left: 0.1 * left, n_steps=32, batch_size=32, n_epochs=1), []
    result = train(
        toys.Match,
        agent=agent,
        steps=250,
        on_round=lambda _: rates.append(agent.policy.optimizer.param_groups[0]["lr"]),
    )
    assert len(rates) >= 4
    assert all(earlier > later > 0 for earlier, later in pairwise(rates))
    assert result.summary["steps"] == agent.num_timesteps == 256


def test_history_carries_over_from_one_rollout_to_the_next():
    reward, source, whole = toys.trainer("transformer", context=12), RewardSource(), toys.trajectory(12)
    learned = [source.assign(reward, [whole.cut(start, start + 4)])[0].learned_rewards for start in (0, 4, 8)]
    np.testing.assert_allclose(np.concatenate(learned), reward.score([whole])[0], atol=1e-5)


def test_memory_is_the_policys_alone(train):
    result = train(lambda: toys.Counter(8), {"agent.memory": 3})
    assert (result.agent.observation_space.shape, result.reward.signature.observation_space.shape) == ((3,), (1,))


def test_the_entropy_bonus_can_fall_over_the_run(train, monkeypatch):
    seen = []
    monkeypatch.setattr(ppo, "update", lambda model: seen.append(model.ent_coef))
    result = train(toys.Match, {"agent.ent_coef": 0.4, "agent.anneal_entropy": True})
    assert (seen[::2], result.agent.ent_coef) == (pytest.approx([0.3, 0.2, 0.1]), 0.4)


@pytest.mark.parametrize("name", ["Pendulum-v1", "CartPole-v1"])
def test_the_quick_play_and_update_do_what_stock_ppo_does(name):
    def make():
        recorder = Recorder(toys.task({"env.id": name, "env.horizon": 7}).make(2, "train"), 0, True)
        model = PPO(
            "MlpPolicy", recorder, n_steps=16, batch_size=32, n_epochs=3, ent_coef=0.1, learning_rate=0.01, seed=0
        )
        internals.start_learning(model)
        return model, recorder

    (quick, recorder), (stock, _) = make(), make()
    assert ppo.is_plain(quick)
    ppo.play(quick, recorder)
    buffer, last = quick.rollout_buffer, recorder.take()[0].observations[-1:]
    with torch.no_grad():
        actions = torch.tensor(buffer.actions[:, 0]).view(-1, *quick.action_space.shape)
        values, log_probs, _ = quick.policy.evaluate_actions(torch.tensor(buffer.observations[:, 0]), actions)
        assert buffer.rewards[6, 0] == pytest.approx(
            0.99 * quick.policy.predict_values(torch.tensor(last)).item(), abs=1e-6
        )
    assert np.allclose([values.flatten(), log_probs], [buffer.values[:, 0], buffer.log_probs[:, 0]], atol=1e-5)
    stock.rollout_buffer = again = copy.deepcopy(buffer)
    with torch.no_grad():
        later = quick.policy.predict_values(torch.tensor(internals.last_observations(quick)))
    again.compute_returns_and_advantage(later, internals.episode_starts(quick))
    assert np.allclose(again.advantages, buffer.advantages, atol=1e-6)
    ppo.update(quick)
    stock.train()
    torch.testing.assert_close(quick.policy.state_dict(), stock.policy.state_dict(), atol=1e-4, rtol=0)
