import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import SAC

from prefrl.agents.sb3.critics import played_returns, projected
from prefrl.agents.sb3.sac import FastSAC
from prefrl.compute.encoders import Encoder


class TwoArms(gym.Env):
    observation_space = gym.spaces.Box(-9, 9, (3,))
    action_space = gym.spaces.Box(-2, 2, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.normal(size=3).astype(np.float32), {}

    def step(self, action):
        return self.reset()[0], float(action[0] - action[1] ** 2), self.np_random.random() < 0.2, False, {}


def filled(algorithm, policy=None, **settings):
    policy = {"net_arch": [16, 16], "features_extractor_class": Encoder, **(policy or {})}
    settings = {"learning_starts": 999, "buffer_size": 256, "tau": 0.2, "seed": 0, "device": "cpu"} | settings
    return algorithm("MlpPolicy", TwoArms(), 0.01, policy_kwargs=policy, **settings).learn(256)


def test_a_projection_keeps_the_mass_and_the_mean_within_the_bins():
    torch.manual_seed(0)
    bins, probabilities = torch.linspace(-5, 5, 51), torch.randn(4, 51).softmax(1)
    returns = torch.stack([bins, 0.3 + 0.9 * bins, 0 * bins - 0.73, bins + 20])
    shares = projected(returns, probabilities)
    torch.testing.assert_close(shares[0], probabilities[0], atol=1e-5, rtol=0)
    torch.testing.assert_close(shares.sum(1), torch.ones(4))
    torch.testing.assert_close(shares @ bins, (returns.clamp(-5, 5) * probabilities).sum(1), atol=1e-5, rtol=0)


def test_played_returns_stop_at_the_horizon_and_at_endings():
    rewards, terminated = np.array([[1.0], [2], [4], [8], [16]]), np.zeros((5, 1), bool)
    assert played_returns(rewards, terminated, 2)[:, 0].tolist() == [3, 6, 12, 24]
    terminated[1] = True
    assert played_returns(rewards, terminated, 2)[:, 0].tolist() == [3, 2, 12, 24, 16]


def test_its_log_probabilities_are_those_of_the_stock_actor():
    model, seen = filled(FastSAC, categorical=True), torch.randn(8, 3)
    actions, log_p = model._sampled(model.actor.features_extractor(seen))
    stock = model.actor.action_dist.proba_distribution(*model.actor.get_action_dist_params(seen)[:2])
    torch.testing.assert_close(log_p, stock.log_prob(actions), atol=1e-2, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_it_learns_the_values_and_the_best_action_in_any_unit_and_follows_a_new_reward(unit):
    model = filled(FastSAC, categorical=True, gamma=0.0, ent_coef=0.01 * unit)
    for sign in (1, -1):
        pulls = model.replay_buffer.actions[..., 0]
        model.replay_buffer.rewards[:] = unit * (3 + sign * pulls)
        model.actor.mu.reset_parameters()
        model.train(256, 32)
        assert sign * model.predict(np.zeros(3), deterministic=True)[0][0] > 1
        values = torch.stack(model.critic(torch.zeros(1, 3), torch.tensor([[0.5, 0.0]])))
        assert values.mean().item() / unit == pytest.approx(3 + sign / 2, abs=0.3)


def test_over_a_long_horizon_without_endings_the_values_stay_in_the_middle_of_the_bins():
    def value(centring, gamma=0.999):
        model = filled(FastSAC, categorical=True, centring=centring, gamma=gamma, ent_coef=200.0)
        model.replay_buffer.dones[:] = 0
        model.train(96, 16)
        return model.critic.values(torch.zeros(1, 5)).mean().item()

    assert abs(value(1)) < 1.5 and value(0) > 3
    assert value(1, gamma=0.9) > 3


@pytest.mark.parametrize("settings", [{}, {"categorical": True, "use_sde": True}], ids=str)
def test_other_critics_get_the_stock_update(settings):
    weights = []
    for algorithm, further in ((SAC, {"use_sde": "use_sde" in settings}), (FastSAC, settings)):
        model = filled(algorithm, **further)
        model.train(2, 16)
        weights.append(model.policy.state_dict())
    torch.testing.assert_close(*weights, atol=0, rtol=0)
