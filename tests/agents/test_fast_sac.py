import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import SAC
from torch.distributions import Normal
from torch.nn.utils import parameters_to_vector

from prefrl.agents.sb3 import internals, sac
from prefrl.agents.sb3.layers import NormedReLU
from prefrl.agents.sb3.sac import FastSAC
from prefrl.compute.encoders import Encoder, place
from prefrl.compute.hardware import CPU, Hardware

BATCH = 16


class TwoArms(gym.Env):
    observation_space = gym.spaces.Box(-9, 9, (3,))
    action_space = gym.spaces.Box(-2, 2, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.normal(size=3).astype(np.float32), {}

    def step(self, action):
        return self.reset()[0], float(action[0] - action[1] ** 2), self.np_random.random() < 0.2, False, {}


def filled(algorithm, policy=None, **settings):
    # A large epsilon keeps the gradients' size in the weights, where Adam would otherwise hide it.
    policy = {
        "net_arch": [8, 6],
        "features_extractor_class": Encoder,
        "optimizer_kwargs": {"eps": 0.3},
        **(policy or {}),
    }
    settings = {"learning_starts": 100, "buffer_size": 100, "tau": 0.2, "seed": 0, "device": "cpu"} | settings
    return algorithm("MlpPolicy", TwoArms(), 0.05, policy_kwargs=policy, **settings).learn(64)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"ent_coef": 0.3, "target_update_interval": 2},
        {"n_steps": 3},
        {"policy": {"activation_fn": NormedReLU}},
        {"policy": {"net_arch": {"pi": [], "qf": [5, 1, 7]}, "n_critics": 3}},
        {"policy": {"n_critics": 1, "share_features_extractor": True}},
    ],
    ids=str,
)
def test_the_update_is_that_of_stock_sac(settings, monkeypatch):
    stock, fast, updates = filled(SAC, **settings), filled(FastSAC, centring=0, **settings), 3
    for model in (stock, fast):
        model.actor.log_std.bias.data[0] = 2  # Some rows are then clamped.
    data, noise = stock.replay_buffer.sample(updates * BATCH), 0.2 * torch.randn(updates, 2 * BATCH, 2)
    batches = (type(data)(*(x if x is None else x[n::updates] for x in data)) for n in range(updates))
    draws = iter(noise.reshape(-1, BATCH, 2))
    monkeypatch.setattr(stock.replay_buffer, "sample", lambda *_, **__: next(batches))
    monkeypatch.setattr(fast.replay_buffer, "sample", lambda *_, **__: data)
    monkeypatch.setattr(Normal, "rsample", lambda self: self.loc + self.scale * next(draws))
    monkeypatch.setattr(torch, "randn", lambda *_, **__: noise)
    start = stock.actor.mu.weight.clone()

    stock.train(updates, BATCH)
    monkeypatch.delattr(SAC, "train")
    fast.train(updates, BATCH)

    assert (stock.actor.mu.weight - start).abs().max() > 1e-3
    torch.testing.assert_close(fast.policy.state_dict(), stock.policy.state_dict(), atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(fast.log_ent_coef, stock.log_ent_coef)
    for name in ("actor", "critic"):
        own, theirs = (getattr(model, name).optimizer.state_dict()["state"] for model in (fast, stock))
        torch.testing.assert_close(own, theirs, atol=1e-5, rtol=1e-4)
    assert internals.model_state(fast)["counters"] == internals.model_state(stock)["counters"]


def test_updates_in_several_calls_are_those_of_one(monkeypatch):
    monkeypatch.setattr(sac, "_BATCHES", 1)
    weights = []
    for calls in ([3], [1, 2]):
        model = filled(FastSAC)
        for updates in calls:
            model.train(updates, BATCH)
        weights.append(model.policy.state_dict())
    torch.testing.assert_close(*weights, atol=0, rtol=0)


@pytest.mark.parametrize(
    "settings",
    [
        {"use_sde": True},
        {"policy": {"activation_fn": torch.nn.Tanh}},
        {"policy": {"optimizer_kwargs": {"weight_decay": 0.1}}},
    ],
    ids=str,
)
def test_other_policies_get_the_stock_update(settings):
    weights = []
    for algorithm in (SAC, FastSAC):
        model = filled(algorithm, **settings)
        model.train(2, BATCH)
        weights.append(model.policy.state_dict())
    torch.testing.assert_close(*weights, atol=0, rtol=0)


@pytest.mark.parametrize("activation", [torch.nn.ReLU, NormedReLU])
def test_bfloat16_moves_wide_networks_nearly_as_float32_does(activation):
    moves = []
    for narrow in (False, True):
        model = filled(FastSAC, {"net_arch": [128, 128], "activation_fn": activation, "optimizer_kwargs": {"eps": 30}})
        place(model.policy, Hardware(CPU.device, narrow))
        parts = model.actor, model.critic, model.critic_target
        starts = [parameters_to_vector(part.parameters()) for part in parts]
        model.train(4, 4 * BATCH)
        moves.append([parameters_to_vector(x.parameters()) - start for x, start in zip(parts, starts, strict=True)])
    for exact, rounded in zip(*moves, strict=True):
        assert 0 < (rounded - exact).norm() < 0.1 * exact.norm()
