"""The default learner finds a reward from few labels of which some are wrong, in any units."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium import spaces

from prefrl.core import Comparison
from prefrl.feedback.dataset import Dataset
from prefrl.feedback.kinds import Pairs
from prefrl.feedback.likelihood import Form, Guess, Likelihood
from prefrl.feedback.losses import BradleyTerry
from prefrl.formats.signature import Signature
from prefrl.queries.selectors import to_queries
from prefrl.rewards.basis.differences import Block, Sample
from prefrl.rewards.basis.functions import Basis
from prefrl.rewards.basis.inference import Sites, fit_weights
from prefrl.rewards.saved import load_ensemble
from prefrl.rewards.teacher_error import flip_rate
from tests import toys

IDLE = Signature(spaces.Box(-np.inf, np.inf, (12,), np.float32), spaces.Discrete(2))
PAIR = Form("pairs", 2, absolute=False)
CLASSIC = {
    "basis": False,
    "standardise": False,
    "teacher_error": 0.0,
    "loss___target_": "prefrl.feedback.losses.BradleyTerry",
}


def play(steps, seed, offset=0.0, unit=1.0):
    """The reward is a parabola in one of twelve inputs."""
    plain = toys.trajectory(steps, seed, IDLE)
    states = plain.states["obs"]
    true = {"true_reward": -((states[1:, 3].astype(float) - 0.5) ** 2)}
    return replace(plain, states={"obs": np.float32(offset) + np.float32(unit) * states}, privileged=true)


def taught(labels, flipped, units=(), **settings):
    """Returns the model after four rounds, and its correlation with the true reward on fresh play."""
    reward, dataset, rng = toys.trainer(signature=IDLE, **settings), Dataset(labels, 10**8), np.random.default_rng(0)
    for numbers in np.split(np.arange(labels), 4):
        for query in to_queries((play(5, 2 * n, *units), play(5, 2 * n + 1, *units)) for n in numbers):
            better = query.first.true_rewards.sum() > query.second.true_rewards.sum()
            dataset.extend([Comparison(query, float(better != (rng.random() < flipped)))])
        reward.fit(dataset)
    fresh = play(500, 9999, *units)
    return reward, np.corrcoef(reward.score([fresh]).mean(axis=0), fresh.privileged["true_reward"])[0, 1]


@pytest.mark.slow
def test_it_finds_a_reward_among_idle_inputs_where_the_classic_learner_memorises():
    reward, correlation = taught(100, 0.1)
    assert correlation > 0.9 > 0.7 > taught(100, 0.1, **CLASSIC)[1]
    assert reward.ensemble.networks[0].share < 0.01, "the network has memorised too, and must not count"


def test_an_approach_counts_as_independent_steps_and_a_level_as_held():
    basis, inputs = Basis(2, 2, 1), torch.randn(400, 1, 5, generator=torch.Generator().manual_seed(0))

    def deviations(steps):
        """The fragments of a pair are alike, so only what could be held sets the prior."""
        block = Block(inputs.repeat_interleave(2, 0).expand(-1, steps, -1), torch.ones(800, steps), PAIR, steps)
        return Sample(basis, [block], [(0, 1)], endings=False).deviations

    short, long = deviations(1), deviations(16)
    assert long["curve"] == pytest.approx(short["curve"] / 16, rel=0.2)
    assert long["approach"] == pytest.approx(short["approach"] / 4, rel=0.2)


@pytest.mark.slow
@pytest.mark.parametrize("flipped", [0.0, 0.2])
def test_the_teachers_error_is_estimated_without_being_told(flipped):
    reward, _ = taught(200, flipped, updates_per_label=0.1)
    assert reward.figures()["teacher_error_estimate"] == pytest.approx(flipped, abs=0.06)


def test_flips_are_told_from_the_doubts_of_the_model():
    sure, unsure = np.r_[[0.999] * 900, [0.001] * 100], np.r_[[0.9] * 900, [0.1] * 100]
    assert flip_rate(sure[None]) == pytest.approx(0.1, abs=0.01)
    assert flip_rate(unsure[None]) < 0.02


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"basis": False, "updates_per_label": 1}])
def test_an_offset_and_a_unit_cost_nothing(settings):
    assert taught(120, 0, (5000, 0.05), **settings)[1] > taught(120, 0, **settings)[1] - 0.15


@pytest.mark.slow
def test_members_differ_less_as_labels_arrive():
    fresh = [play(300, 9999)]
    few, many = (taught(labels, 0, updates_per_label=0.1)[0].score(fresh).std(axis=0).mean() for labels in (12, 200))
    assert few > 2 * many > 0


def test_a_saved_model_gives_the_same_rewards_and_scoring_moves_nothing(tmp_path):
    reward, fresh = taught(20, 0, (3, 2))[0], [play(50, 9999, -40, 9)]
    before = reward.score(fresh)
    reward.save(tmp_path)
    assert np.array_equal(load_ensemble(tmp_path).score(fresh), before)
    assert np.array_equal(reward.score(fresh), before)


def test_a_steps_reward_adds_up_to_the_features_that_were_fitted():
    torch.manual_seed(0)
    basis, inputs = Basis(3, 2, 2), torch.randn(1, 7, 6)
    basis.pairs.copy_(torch.tensor([[0, 2], [1, 2]]))
    sums = basis.expand(inputs, torch.ones(1, 7), basis.pairs)
    weights = {name: torch.randn(own.shape[1:]) for name, own in sums.items()}
    basis.set_weights(weights)
    plain = {name: (own[0] * weights[name]).sum() for name, own in sums.items()}
    assert basis(inputs[0]).sum().item() == pytest.approx(sum(plain.values()).item(), rel=1e-4)


def test_expectation_propagation_matches_the_exact_posterior_of_one_weight():
    features, labels = torch.tensor([[2.0], [1.0], [-3.0], [0.5]]).double(), torch.tensor([1.0, 1, 0, 0]).double()
    grid = torch.linspace(-6, 6, 2001).double()
    exact = (-(grid**2) / 2 + (features * grid * (2 * labels[:, None] - 1)).sigmoid().log().sum(dim=0)).softmax(dim=0)
    sites = Sites(Likelihood(Pairs(), BradleyTerry(), 0), [Guess((x, 1 - x)) for x in labels.tolist()], "cpu")
    mean, draw = fit_weights(features, 0 * labels, sites, torch.ones(1, 1).double(), 20)
    assert mean.item() == pytest.approx((exact @ grid).item(), abs=0.01)
    assert draw.item() == pytest.approx((exact @ (grid - exact @ grid) ** 2).sqrt().item(), abs=0.02)


def test_the_networks_settings_keep_their_meaning():
    reward = taught(40, 0, network__hidden=[7], network__inputs=["action"], network__bound=0.5, scale=None)[0]
    assert reward.ensemble.networks[0].network.head[0].out_features == 7
    rewards = reward.score([play(50, 9999)])
    assert (np.diff(np.sort(rewards[0])) > 1e-5).sum() == 1 and np.abs(rewards).max() <= 0.5
