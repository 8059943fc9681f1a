import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from prefrl.compute.hardware import CPU
from prefrl.core import Comparison, Fragment, Query, Trajectory
from prefrl.errors import UsageError
from prefrl.feedback.dataset import Dataset
from prefrl.formats.inputs import inputs_of
from prefrl.formats.signature import Signature
from prefrl.rewards.ensemble import Ensemble
from prefrl.rewards.explaining import Steps, explain, in_words
from tests import toys


class Formula(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, obs, action, next_obs):
        return self.function(obs.float(), action, next_obs.float())


def explained(function, signature=toys.VECTORS, played=None):
    settings = {"context": 1, "discount": 1.0, "scale": None, "centre": False, "micro_batch_steps": 4_096}
    model = Ensemble([Formula(function)], signature, CPU, network_config=None, **settings)
    return explain(model, inputs_of(signature), Steps.of([toys.trajectory(2_000, 0, signature)]), played)


def test_shares_are_those_of_the_variance_with_an_observations_two_times_together():
    found = explained(lambda obs, action, after: obs[:, 2] + after[:, 2] + 2**0.5 * obs[:, 0] + 4 * action)
    assert found.inputs == pytest.approx({"action[0]": 0.5, "obs[0]": 0.25, "obs[2]": 0.25, "obs[1]": 0}, abs=0.04)
    shape = next(own for own in found.shapes if own.name == "obs[2]")
    assert np.polyfit(shape.points, shape.rewards[0], 1)[0] == pytest.approx(2, abs=0.01)


def test_an_idle_input_whose_effect_cancels_between_steps_ranks_after_those_that_count():
    found = explained(lambda obs, action, after: 2 * after[:, 0] + after[:, 2] + 5 * (after[:, 1] - obs[:, 1]))
    assert found.inputs == pytest.approx({"obs[0]": 0.8, "obs[2]": 0.2, "obs[1]": 0, "action[0]": 0}, abs=0.04)
    assert found.cancelling == pytest.approx(50 / 55, abs=0.03) and "as shaping does" in in_words(found)[1]


def test_the_ending_has_its_share_of_the_whole_variation():
    settings = {"context": 1, "discount": 1.0, "scale": None, "centre": False, "micro_batch_steps": 4_096}
    alive = Formula(lambda obs, action, after: 1 + 0.1 * after[:, 0])
    model = Ensemble([alive], toys.VECTORS, CPU, network_config=None, **settings)
    model.absorbing = torch.zeros(1)
    clips = [replace(toys.trajectory(10, seed), terminated=True).padded(10) for seed in range(100)]
    found = explain(model, inputs_of(toys.VECTORS), Steps.of(clips), None)
    # Half of the steps earn 1 and half earn 0, which is a variance of 0.25. The input adds 0.01 in half of them.
    assert list(found.inputs.items())[:2] == [
        ("ending", pytest.approx(0.25 / 0.255, abs=0.003)),
        ("obs[0]", pytest.approx(0.005 / 0.255, abs=0.003)),
    ]


def test_play_counts_as_beyond_the_labels_only_on_inputs_that_matter():
    def beyond(shift):
        steps = toys.trajectory(100, 1)
        played = Steps.of([replace(steps, states={"obs": steps.observations / 2 + np.float32(shift)})])
        return explained(lambda obs, action, after: after[:, 0], played=played)

    assert beyond([0, 9, 0]).beyond["share"] == 0
    assert "beyond what was labelled in 100% of its steps" in in_words(beyond([9, 0, 0]))[1]


def test_the_gaze_falls_on_the_pixels_that_are_read():
    signature = Signature(spaces.Box(0, 255, (2, 14, 14), np.uint8), spaces.Discrete(2))
    weights = explained(lambda obs, action, after: after[:, 1, 2, 11], signature).gazes[0].weights
    assert np.argwhere(weights).tolist() == [[2, 10], [2, 11], [3, 10], [3, 11]]


@pytest.mark.parametrize(("names", "message"), [(["a"], "has 3 inputs, and 4 with"), (["a", "b", "a"], "one name")])
def test_names_must_fit_the_inputs(names, message):
    with pytest.raises(UsageError, match=message):
        inputs_of(toys.VECTORS, names)


def ending(seed):
    """A few idle steps, and then perhaps an ending that is good if the first number is positive, and else bad."""
    rng = np.random.default_rng(seed)
    steps, ends = int(rng.integers(1, 6)), bool(rng.random() < 0.5)
    own = toys.trajectory(steps if ends else 5, seed)
    rewards = np.r_[np.zeros(len(own) - 1), ends * np.sign(own.observations[-1, 0])]
    own = Trajectory(own.states, own.actions, {"true_reward": rewards}, terminated=ends)
    return Fragment.copy_of(own.padded(5 - len(own)) if ends else own)


@pytest.fixture(scope="module")
def taught():
    reward, dataset = toys.trainer(updates_per_label=0.2), Dataset(200, 1 << 30)
    pairs = [(ending(2 * seed), ending(2 * seed + 1)) for seed in range(200)]
    dataset.extend(
        [Comparison(Query(a, b), (1 + np.sign(a.true_rewards.sum() - b.true_rewards.sum())) / 2) for a, b in pairs]
    )
    reward.fit(dataset)
    return reward.scorer()


def test_each_kind_of_ending_has_its_own_worth_which_the_same_step_lacks_without_the_ending(taught):
    seen, actions = np.float32([[1, 0, 0], [-1, 0, 0]]), np.zeros(2, int)
    (good, bad), usual = taught(seen, actions, seen, True), taught(seen, actions, seen, False)
    assert min(good, -bad) > 3 * np.abs(usual).max()


def test_the_module_gives_the_same_rewards_and_spread_with_their_gradients(taught):
    seen, actions, ends = torch.tensor([[0.0, 0, 0], [1, 2, -1]]), torch.tensor([0, 1]), torch.tensor([True, False])
    module, after = taught.module(), seen.clone().requires_grad_()
    rewards = module(seen, actions, after, ends)
    np.testing.assert_allclose(rewards.detach(), taught(seen, actions, seen, ends), atol=1e-5)
    spreads = (model.spread(seen, actions, seen, ends) for model in (module, taught))
    np.testing.assert_allclose(*spreads, atol=1e-5)
    rewards.sum().backward()
    step = torch.tensor([1e-3, 0, 0])
    slopes = (module(seen, actions, seen + step, ends) - module(seen, actions, seen - step, ends)) / 2e-3
    np.testing.assert_allclose(after.grad[:, 0], slopes, rtol=0.02, atol=2e-3)


@pytest.mark.slow
def test_diagnose_names_the_inputs_and_compares_with_the_true_rewards_of_any_task(train, cli):
    config = {"env.names": ["symbol", "=guess"], "fragment_length": 4, "reward.updates_per_label": 0.5}
    run = train(toys.Match, config, labels=120).run_dir
    result = json.loads(cli(f"diagnose {run} --json --against true")[1])
    assert result["inputs"].keys() == {"symbol", "=guess"} and sum(result["inputs"].values()) == pytest.approx(1)
    assert result["correlation"] > 0.8 and result["epic"] is None and result["beyond"]["spread_ratio"] > 0
