from itertools import pairwise

import numpy as np
import pytest
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv

from prefrl.compute.randomness import GlobalStream
from prefrl.formats.tree import from_arrays, to_arrays
from prefrl.play.objective import Scorer
from prefrl.play.recorder import Recorder
from tests import toys
from tests.playing import agent_of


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
    return agent_of(PPO("MlpPolicy", recorder, n_steps=8, batch_size=8, n_epochs=1, seed=0))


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
    assert set(agent.learner.model.rollout_buffer.rewards.ravel()) == {-7}
    assert {x for piece in played for x in piece.privileged["true_reward"]} == {1}
    assert reward.calls == 2


def test_advantages_equal_stock_ppos_across_a_truncation():
    makers = [lambda: counter(horizon=3, reward=2.0), lambda: counter(horizon=5, reward=-1.0)]
    agent, stock = make_agent(makers), PPO("MlpPolicy", DummyVecEnv(makers), n_steps=8, batch_size=8, seed=0)
    agent.learner.model.n_epochs = stock.n_epochs = 1
    agent.train(toys.true_reward(), 16, 0, 16)
    with GlobalStream(0, stock.device).active():
        stock.learn(16)
    assert not set(stock.rollout_buffer.rewards.ravel()) <= {2, -1}
    np.testing.assert_allclose(
        agent.learner.model.rollout_buffer.advantages, stock.rollout_buffer.advantages, atol=1e-5
    )
    torch.testing.assert_close(agent.learner.model.policy.state_dict(), stock.policy.state_dict())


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
    reward, source, whole = toys.trainer("transformer", context=12), Scorer(), toys.trajectory(12)
    learned = [source.assign(reward, [whole.cut(start, start + 4)])[0].learned_rewards for start in (0, 4, 8)]
    np.testing.assert_allclose(np.concatenate(learned), reward.score([whole])[0], atol=1e-5)


def test_memory_is_the_policys_alone(train):
    result = train(lambda: toys.Counter(8), {"agent": "ppo", "agent.memory": 3})
    assert (result.agent.observation_space.shape, result.reward.signature.observation_space.shape) == ((3,), (1,))


def test_the_entropy_bonus_can_fall_over_the_run(train, monkeypatch):
    seen = []
    monkeypatch.setattr(PPO, "train", lambda model: seen.append(model.ent_coef))
    result = train(toys.Match, {"agent": "ppo", "agent.ent_coef": 0.4, "agent.anneal_entropy": True})
    assert (seen[::2], result.agent.ent_coef) == (pytest.approx([0.3, 0.2, 0.1]), 0.4)


@pytest.mark.slow
def test_an_algorithm_that_collects_in_its_own_way_is_left_to_do_so(train):
    class Counting(PPO):
        rollouts = 0

        def collect_rollouts(self, *arguments):
            self.rollouts += 1
            return super().collect_rollouts(*arguments)

    assert train(toys.Match, agent=Counting("MlpPolicy", toys.Match(), n_steps=32, batch_size=32)).agent.rollouts == 8


def test_a_recurrent_policy_keeps_its_memory_in_a_checkpoint():
    def make():
        recorder = Recorder(toys.batch([lambda: counter(horizon=50)]), 0, has_reward=True)
        return agent_of(
            RecurrentPPO("MlpLstmPolicy", recorder, n_steps=4, batch_size=4, policy_kwargs={"lstm_hidden_size": 4})
        )

    (agent := make()).collect(4)
    (resumed := make()).load_state_dict(from_arrays(to_arrays(agent.state_dict())))
    memories = [x.learner.model._last_lstm_states for x in (agent, resumed)]
    assert memories[0].pi[0].any()
    torch.testing.assert_close(*memories)
