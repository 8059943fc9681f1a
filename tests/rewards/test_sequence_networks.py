import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import prefrl
from prefrl.feedback.sources import open_comparisons
from tests import toys

GRU = {"option": "custom", "network___target_": "examples.gru.Gru"}
NETWORKS = [{"option": "transformer"}, {"option": "transformer", "network__importance": True}, GRU]


@pytest.mark.slow
@pytest.mark.parametrize("config", NETWORKS)
@settings(max_examples=15)
@given(lengths=st.lists(st.integers(1, 12), min_size=1, max_size=6))
def test_packed_and_separate_runs_give_equal_outputs_and_gradients(config, lengths):
    ensemble = toys.trainer(context=12, **config).ensemble
    (network,), fragments = ensemble.networks, [toys.trajectory(n, seed) for seed, n in enumerate(lengths)]
    packed = ensemble.batch(fragments).run(network)[1]
    separate = torch.cat([ensemble.batch([fragment]).run(network)[1] for fragment in fragments])
    torch.testing.assert_close(packed, separate, atol=1e-5, rtol=1e-4)
    weights, parameters = torch.linspace(-1, 2, sum(lengths)), list(network.parameters())
    gradients = [torch.autograd.grad(x @ weights, parameters, allow_unused=True) for x in (packed, separate)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_short_fragments_share_a_row():
    ensemble, shapes = toys.trainer("transformer", context=10).ensemble, []
    ensemble.networks[0].register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape))
    ensemble.prefer([(toys.trajectory(n), toys.trajectory(n)) for n in (10, 6, 4)])
    assert shapes == [(4, 10, 3)]


@pytest.mark.parametrize("config", NETWORKS)
def test_a_reward_depends_on_the_past_and_not_on_the_future(config):
    reward, played = toys.trainer(context=12, **config), toys.trajectory(12)
    before = reward.score([played])[0]
    played.actions[5] = 1 - played.actions[5]
    changed = np.abs(reward.score([played])[0] - before) > 1e-6
    assert changed[:7].tolist() == [False] * 5 + [True] * 2


@pytest.mark.parametrize("steps", [1, 8, 9, 12, 13, 50])
def test_rollouts_are_scored_with_the_trained_context_and_at_least_half_of_it(steps):
    reward = toys.trainer(context=8, **GRU)
    reward.ensemble.networks[0].forward = lambda obs, action, next_obs, position_ids: position_ids + 1
    (history,) = reward.score([toys.trajectory(steps)])
    assert history[:8].tolist() == list(range(1, 9))[:steps]
    assert len(history) == steps
    assert set(history[8:]) <= {5, 6, 7, 8}


def test_importance_weights_average_one_over_each_fragment():
    ensemble = toys.trainer(**NETWORKS[1]).ensemble
    rewards, terms = ensemble.batch([toys.trajectory(5), toys.trajectory(3, seed=1)]).run(ensemble.networks[0])
    weights = (terms / rewards).detach()
    assert (weights[:5].sum().item(), weights[5:].sum().item()) == pytest.approx((5, 3))
    assert weights.std() > 0.01


@pytest.mark.slow
@pytest.mark.parametrize("config", [{}, {"reward": "custom", "reward.network._target_": "examples.gru.Gru"}])
def test_a_run_trains_on_uneven_fragments_that_span_rollouts(config, train):
    result = train("recall", config, steps=1024)
    lengths = [(len(c.query.first), len(c.query.second)) for c in open_comparisons(result.run_dir)]
    assert all(20 <= first == second <= 100 for first, second in lengths)
    assert len(set(lengths)) > 5
    loaded = prefrl.load_reward(result.run_dir, device="auto")
    fragment = next(iter(open_comparisons(result.run_dir))).query.first
    assert loaded.context == 100
    assert np.array_equal(loaded.score([fragment.open()]), result.reward.score([fragment.open()]))
