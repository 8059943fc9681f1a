from collections.abc import Sequence

import numpy as np
import pytest
import torch
from gymnasium import spaces

from prefrl import TrainingError, UsageError
from prefrl.compute.hardware import Hardware
from prefrl.feedback.dataset import Dataset
from prefrl.formats.signature import Signature
from tests import toys

FRAMES = Signature(spaces.Box(0, 255, (1, 16, 12), np.uint8), spaces.Discrete(2))


def fitted(count=60, **settings):
    reward, dataset = toys.trainer(**settings), Dataset(1000, 10**8)
    dataset.extend(toys.comparisons(count))
    reward.fit(dataset)
    return reward


def test_an_ensemble_of_differing_members_learns_the_reward():
    fresh = toys.trajectory(500, seed=999)
    scores = fitted(200, members=2, updates_per_label=0.5).score([fresh])
    assert not np.allclose(*scores)
    assert all(np.corrcoef(member, fresh.privileged["true_reward"])[0, 1] > 0.9 for member in scores)


def test_micro_batches_give_the_gradient_of_the_whole_batch():
    batch, gradients, passes = toys.comparisons(30, 100, FRAMES), [], []
    for limit in (6000, 700):
        reward = toys.trainer("cnn", FRAMES, micro_batch_steps=limit, output_penalty=0.2, teacher_error=0.1)
        reward.ensemble.networks[0].register_forward_hook(lambda module, inputs, output: passes.append(len(output)))
        reward.descent.backward(batch)
        gradients.append([weight.grad for weight in reward.ensemble.networks.parameters()])
    assert passes == [6000] + [600] * 10
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_each_candidate_pair_is_read_once_as_reading_may_copy_it():
    reads = []

    class Counted(list):
        def __getitem__(self, index):
            reads.append(index)
            return super().__getitem__(index)

        __iter__ = Sequence.__iter__

    pairs = Counted((toys.trajectory(10, seed=n), toys.trajectory(10, seed=n + 9)) for n in range(5))
    assert toys.trainer(micro_batch_steps=40).prefer(pairs).shape[1] == 5
    assert reads == [0, 1, 2, 3, 4, 5]  # The last finds the end.


def test_images_reach_the_network_as_bytes():
    reward, seen = toys.trainer("cnn", FRAMES), []
    reward.ensemble.networks[0].register_forward_pre_hook(lambda module, inputs: seen.append(inputs[2].dtype))
    reward.score([toys.trajectory(signature=FRAMES)])
    assert seen == [torch.uint8]


@pytest.mark.parametrize("option", ["mlp", "cnn", "transformer"])
def test_no_tensor_is_made_on_another_device(option):
    meta = Hardware(torch.device("meta"))
    reward = toys.trainer(option, FRAMES, hardware=meta, discount=0.9, teacher_error=0.1, output_penalty=0.1)
    assert reward.descent.backward(toys.comparisons(3, [2, 5], FRAMES)).is_meta


def test_scores_are_normalised_and_scoring_moves_no_statistics():
    reward, fresh = fitted(scale=0.5), [toys.trajectory(2000, seed=999)]
    scores = reward.score(fresh)
    assert (scores.mean(), scores.std()) == pytest.approx((0, 0.5), abs=0.12)
    assert np.array_equal(reward.score(fresh), scores)


@pytest.mark.parametrize(("basis", "doubt"), [(False, 0.1), (True, 0.3)])
def test_one_pair_is_enough_to_fit(basis, doubt):
    """Draws from a posterior keep some doubt after one answer that may be wrong."""
    doubts = []
    for only in toys.comparisons(6):
        reward, dataset = toys.trainer(updates_per_label=30, basis=basis), Dataset(1, 1 << 20)
        dataset.extend([only])
        reward.fit(dataset)
        doubts.append(abs(reward.prefer([only.query.open()]).mean() - only.p_first))
    assert np.mean(doubts) < doubt and max(doubts) < 0.5


def test_nan_in_the_weights_is_named():
    reward, dataset = toys.trainer(), Dataset(10, 10**6)
    dataset.extend(toys.comparisons(2))
    next(reward.ensemble.networks.parameters()).data[0] = torch.nan
    with pytest.raises(TrainingError, match=r"reward model's weights.*NaN"):
        reward.fit(dataset)


def test_the_cnn_needs_an_image():
    with pytest.raises(UsageError, match="Use reward=mlp"):
        toys.trainer("cnn")
