import math

import pytest
import torch

from prefrl.feedback.losses import fragment_returns, preference_loss


def loss(logit, p_first, error=0.0):
    return preference_loss(torch.tensor([logit]), torch.tensor([p_first]), error).item()


def test_returns_are_discounted_within_each_fragment():
    rewards = torch.tensor([1.0, 4, 0, 2, 5, 7])
    assert fragment_returns(rewards, [2, 2, 1, 1], 1.0).tolist() == [5, 2, 5, 7]
    assert fragment_returns(rewards, [2, 2, 1, 1], 0.5).tolist() == [3, 1, 5, 7]


def test_the_loss_is_cross_entropy():
    assert loss(math.log(3), 1.0) == pytest.approx(-math.log(0.75))
    assert loss(math.log(3), 0.5) == pytest.approx(-(math.log(0.75) + math.log(0.25)) / 2)


def test_swapping_sides_changes_nothing():
    assert loss(1.3, 1.0, 0.1) == pytest.approx(loss(-1.3, 0.0, 0.1))


def test_an_allowance_for_error_caps_the_loss_of_a_wrong_label():
    assert loss(-1000.0, 1.0) == pytest.approx(1000)
    assert loss(-1000.0, 1.0, 0.1) == pytest.approx(-math.log(0.05))
