"""The default learner finds relations and products of bumps, however long the clips are."""

from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

import prefrl
from prefrl.compute.hardware import Hardware
from prefrl.core import Comparison, Trajectory, to_columns
from prefrl.feedback.dataset import Dataset
from prefrl.formats.signature import Signature
from prefrl.queries.selectors import to_queries
from prefrl.rewards.basis.peak_prior import Prior
from prefrl.rewards.basis.peaks import NOTHING, padded
from prefrl.rewards.relations import relation_in_words, relations_of
from tests import toys
from tests.placement import OTHER, SecondDevice


def box(size):
    return spaces.Box(-np.inf, np.inf, (size,), np.float32)


def bump(values, at, width):
    return 1 / (1 + ((values - at) / width) ** 2)


def clip(space, rng, steps, jitter):
    """Each input holds a level of its own, and jitters around it."""

    def column(part):
        return (rng.normal(size=part.shape) + jitter * rng.normal(size=(steps + 1, *part.shape))).astype(np.float32)

    obs = {key: column(part) for key, part in space.items()} if isinstance(space, spaces.Dict) else column(space)
    return Trajectory(to_columns(obs), rng.integers(2, size=steps))


def taught(space, taste, steps=3, jitter=0.1):
    """Returns the model after 100 answers of a teacher who misjudges close pairs, and its correlation on new steps."""
    reward = toys.trainer(signature=Signature(space, spaces.Discrete(2)), updates_per_label=0.02)
    dataset, rng = Dataset(100, 10**8), np.random.default_rng(0)
    pairs = [[clip(space, rng, steps, jitter) for _ in range(2)] for _ in range(100)]
    returns = np.array([[taste(x.observations)[1:].sum() for x in pair] for pair in pairs])
    seen = returns + 0.2 * returns.std() * rng.normal(size=returns.shape)
    dataset.extend(Comparison(query, float(a > b)) for query, (a, b) in zip(to_queries(pairs), seen, strict=True))
    reward.fit(dataset)
    fresh = [clip(space, rng, steps, jitter) for _ in range(200)]
    true = np.concatenate([taste(x.observations)[1:] for x in fresh])
    return reward.ensemble, np.corrcoef(reward.score(fresh).mean(axis=0), true)[0, 1]


@pytest.mark.slow
def test_a_distance_within_a_flat_vector_is_found_and_named():
    model, correlation = taught(box(14), lambda obs: -np.linalg.norm(obs[:, 1:4] - obs[:, 9:12], axis=1))
    surest = relations_of(model, list("abcdefghijklmn"))[0]
    assert correlation > 0.7
    assert (surest["first"], surest["second"]) == (["b", "c", "d"], ["j", "k", "l"])
    assert "(b, c, d)" in relation_in_words(surest)


@pytest.mark.slow
def test_two_parts_of_a_dict_are_compared_whole():
    space = spaces.Dict(body=box(9), reached=box(5), wished=box(5))
    model, correlation = taught(space, lambda obs: -np.linalg.norm(obs["reached"] - obs["wished"], axis=1))
    assert correlation > 0.7
    assert relations_of(model, None)[0]["second"] == [f"obs.wished[{axis}]" for axis in range(5)]


@pytest.mark.slow
def test_this_and_that_at_once_is_found():
    assert taught(box(8), lambda obs: bump(obs[:, 0], 0.7, 0.8) * bump(obs[:, 2] - obs[:, 5], -1, 1))[1] > 0.7


@pytest.mark.slow
def test_inputs_that_average_out_over_a_long_clip_do_not_drown_the_one_that_matters():
    jitter = np.r_[0.1, 0.1, np.full(8, 10.0)]
    assert taught(box(10), lambda obs: bump(obs[:, 0], 0.5, 1), 100, jitter)[1] > 0.7


def test_a_cost_of_effort_is_found_for_many_motors_at_once():
    reward = toys.trainer(signature=Signature(box(4), spaces.Box(-1, 1, (16,))), updates_per_label=0.02)
    dataset, rng = Dataset(60, 10**8), np.random.default_rng(0)
    clips = [Trajectory({"obs": rng.normal(size=(4, 4))}, rng.uniform(-1, 1, (3, 16))) for _ in range(320)]
    costs = np.array([np.square(x.actions).sum(axis=1) for x in clips])
    queries, wins = to_queries(zip(clips[:60], clips[60:120], strict=True)), (costs[60:120] - costs[:60]).sum(1) > 0
    dataset.extend(Comparison(query, float(won)) for query, won in zip(queries, wins, strict=True))
    reward.fit(dataset)
    assert np.corrcoef(reward.score(clips[120:]).mean(axis=0), -costs[120:].ravel())[0, 1] > 0.85


def test_the_search_stays_on_the_models_device():
    dataset = Dataset(8, 10**8)
    dataset.extend(toys.comparisons(8))
    with SecondDevice():
        reward = toys.trainer(hardware=Hardware(OTHER), members=1, updates_per_label=0.1)
        reward.fit(dataset)
        heights = reward.ensemble.networks[0].basis.peaks.heights
        assert heights.device == OTHER and heights.any()


def test_a_stored_model_with_peaks_gives_the_rewards_that_it_gave():
    model, obs = (
        prefrl.load_reward(Path(__file__).parents[1] / "formats/reward_v4"),
        np.array([[1, 1, 1, 1], [1, 1, -1, 0]]),
    )
    assert model(obs, np.zeros(2, int), obs) == pytest.approx([0.4338369, -0.1390354], abs=1e-5)


def test_no_bump_reads_a_quantity_that_never_varied_or_a_vector_across_two_parts():
    moving = torch.randn(50, 3, generator=torch.Generator().manual_seed(0))
    inputs = padded(torch.cat([moving, moving, torch.ones(50, 2)], dim=1))
    bumps = Prior(inputs, torch.arange(50) > 30, [3, 3, 2], 3, np.random.default_rng(0)).draw(2_000)
    assert (bumps.quantities(inputs).std(dim=2).amax(dim=1) > 0.1).all()
    for places in (bumps.first, bumps.second):
        assert ((places == NOTHING) | (places // 3 == places[:, :1] // 3)).all()


def test_narrow_bumps_are_tried_where_the_latest_play_has_settled():
    wild, calm = np.random.default_rng(0).standard_normal((2, 600, 1))

    inputs = padded(torch.tensor(np.concatenate([10 + calm, 30 * wild]), dtype=torch.float32))

    def narrow_and_near(latest):
        bumps = Prior(inputs, latest, [1], 3, np.random.default_rng(0)).draw(2_000)
        return int(((bumps.width < 3) & ((bumps.centre[:, 0] - 10).abs() < 5)).sum())

    assert narrow_and_near(torch.arange(1_200) < 400) > 100 > 10 * narrow_and_near(torch.arange(1_200) >= 800)
