"""`reward.features` gives the reward further inputs, and every way out of prefrl knows them."""

import json

import gymnasium as gym
import numpy as np
import onnx
import pytest
import torch

import prefrl
from prefrl import UsageError
from prefrl.core import Comparison
from prefrl.feedback.dataset import Dataset
from prefrl.queries.selectors import to_queries
from prefrl.rewards.saved import load_ensemble
from tests import toys
from tests.exporting.test_exporting import run_graph

HERE = "tests.rewards.test_features"


def angle(obs):
    return np.abs(np.arctan2(obs[:, 1:2], obs[:, :1]))


def product(obs):
    return obs[:, 0] * obs[:, 1]


def ripple(obs):
    return np.sin(9 * obs.sum(axis=1, keepdims=True))


def centred(obs):
    return obs - obs.mean(axis=0)


def transposed(obs):
    return obs.T


def root(obs):
    return np.where(obs > 0, obs, np.nan)


def keyed(obs):
    return obs["goal"]


def taught(function, labels, option="mlp", **settings):
    """The teacher prefers the clips in which the function is larger."""
    reward, dataset = toys.trainer(option, features=f"{HERE}.{function.__name__}", **settings), Dataset(labels, 10**8)
    for query in to_queries((toys.trajectory(3, 2 * n), toys.trajectory(3, 2 * n + 1)) for n in range(labels)):
        first, second = (function(side.observations[1:]).sum() for side in query.fragments)
        dataset.extend([Comparison(query, float(first > second))])
    reward.fit(dataset)
    return reward


def test_a_taste_that_only_the_function_shows_is_learned_and_saved(tmp_path, monkeypatch):
    reward, fresh = taught(ripple, 40, updates_per_label=0.1), toys.trajectory(300, 999)
    assert np.corrcoef(reward.score([fresh]).mean(axis=0), ripple(fresh.observations[1:])[:, 0])[0, 1] > 0.7
    reward.save(tmp_path)
    assert np.array_equal(load_ensemble(tmp_path).score([fresh]), reward.score([fresh]))
    monkeypatch.setattr(f"{HERE}.ripple", product)
    with pytest.raises(UsageError, match="gave other numbers then"):
        load_ensemble(tmp_path)


def test_a_sequence_network_gets_them_too():
    assert taught(product, 2, "transformer").score([toys.trajectory(7)]).shape == (1, 7)


@pytest.mark.parametrize(
    ("function", "words"),
    [(centred, "that observation alone"), (transposed, r"\(steps, numbers\)"), (keyed, "failed on"), (root, "NaN")],
)
def test_a_function_that_cannot_serve_is_refused_with_the_cause(function, words):
    with pytest.raises(UsageError, match=words):
        toys.trainer(features=f"{HERE}.{function.__name__}").score([toys.trajectory()])


def test_gradients_pass_through_a_function_of_tensors_and_no_other():
    steps = toys.trajectory(4)
    arrays = steps.observations[:-1], steps.actions, steps.observations[1:]
    obs, action, after = map(torch.tensor, arrays)
    differentiable, opaque = (taught(function, 2).ensemble for function in (product, angle))
    for model in (differentiable, opaque):
        np.testing.assert_allclose(model.module()(obs, action, after), model(*arrays), atol=1e-4)
    module, nudge = differentiable.module(), torch.zeros_like(after).index_fill(1, torch.tensor(0), 1e-2)
    (slopes,) = torch.autograd.grad(module(obs, action, after.requires_grad_()).sum(), after)
    with torch.no_grad():
        rise = module(obs, action, after + nudge) - module(obs, action, after - nudge)
    np.testing.assert_allclose(slopes[:, 0], rise / 2e-2, rtol=0.1, atol=0.02)
    with pytest.raises(UsageError, match="No gradient passes"):
        opaque.module()(obs, action, after)


@pytest.mark.slow
@pytest.mark.parametrize("function", [angle, product])
def test_diagnose_the_wrapper_and_the_graph_know_them(function, train, cli):
    config = {"reward.features": function, "reward.members": 1, "reward.basis": function is product}
    run_dir = train("pendulum", config, labels=8).run_dir
    assert "features[0]" in json.loads(cli(f"diagnose {run_dir} --json")[1])["inputs"]

    env, action = prefrl.LearnedReward(gym.make("Pendulum-v1"), run_dir), np.ones(1, np.float32)
    obs, (after, reward, *_) = env.reset(seed=0)[0], env.step(action)
    inputs = {"obs": obs[None], "action": action[None], "next_obs": after[None]}
    inputs |= {"features": angle(obs[None]), "next_features": angle(after[None])} if function is angle else {}
    assert cli(f"export {run_dir} reward.onnx --reward")[0] == 0
    np.testing.assert_allclose(run_graph("reward.onnx", **inputs), [reward], atol=1e-4)
    stated = {x.key: json.loads(x.value) for x in onnx.load("reward.onnx").metadata_props}
    assert stated["features"] == f"{HERE}.{function.__name__}"
