import math

import pytest
import torch

from prefrl.feedback.losses import BradleyTerry, RaoKupper

GAPS, ZEROS = torch.tensor([-30.0, -1.0, 0.0, 2.0]), torch.zeros(4)


@pytest.mark.parametrize("label", [0.0, 0.25, 1.0])
@pytest.mark.parametrize("flip_rate", [0.0, 0.1])
def test_without_ties_it_is_bradley_terry_with_twice_as_many_random_answers(label, flip_rate):
    arguments = GAPS, ZEROS, ZEROS + label
    torch.testing.assert_close(RaoKupper(flip_rate)(*arguments), BradleyTerry(2 * flip_rate)(*arguments))


def test_the_three_answers_have_probabilities_that_add_up_to_one():
    first, second, tie = (torch.exp(-RaoKupper(0.1, 1.5)(GAPS, ZEROS, ZEROS + label)) for label in (1, 0, 0.5))
    torch.testing.assert_close(first + second + (1 - math.exp(-3)) * tie, ZEROS + 1)


def test_an_answer_that_is_surely_flipped_has_no_gradient():
    gaps = GAPS.clone().requires_grad_()
    RaoKupper(0.1)(gaps, ZEROS, ZEROS + 1).sum().backward()
    assert abs(gaps.grad[0]) < 1e-6 < abs(gaps.grad[1])
