import numpy as np
import pytest

from prefrl import UsageError, epic_distance
from prefrl.rewards.diagnostics import accuracy, calibration_error

rng = np.random.default_rng(0)
TRANSITIONS = rng.normal(size=(500, 2)), rng.normal(size=500), rng.normal(size=(500, 2))


def reward(obs, action, next_obs):
    return obs[:, 0] * action + np.sin(next_obs[:, 1])


def shaped(scale, discount=0.9):
    def potential(obs):
        return 30 * obs[:, 0] ** 2 + obs[:, 1]

    return lambda s, a, n: scale * reward(s, a, n) + discount * potential(n) - potential(s) + 4


@pytest.mark.parametrize(("other", "expected"), [(shaped(1), 0), (shaped(17), 0), (shaped(-1), 1), (shaped(-0.1), 1)])
def test_epic_ignores_shaping_and_positive_scale_and_is_1_for_a_negation(other, expected):
    assert epic_distance(reward, other, *TRANSITIONS, discount=0.9) == pytest.approx(expected, abs=1e-6)


def test_epic_is_symmetric_and_puts_an_unrelated_reward_in_between():
    def other(obs, action, next_obs):
        return action**2

    distance = epic_distance(reward, other, *TRANSITIONS)
    assert distance == pytest.approx(epic_distance(other, reward, *TRANSITIONS))
    assert distance == pytest.approx(0.5**0.5, abs=0.06)


def test_epic_refuses_a_reward_that_is_only_shaping():
    with pytest.raises(UsageError, match="constant"):
        epic_distance(reward, shaped(0), *TRANSITIONS, discount=0.9)


def test_accuracy_and_calibration_leave_ties_out():
    predicted, labels = np.array([0.95, 0.05, 0.65, 0.35, 0.99]), np.array([1, 1, 1, 0, 0.5])
    assert accuracy(predicted, labels) == 0.75
    assert calibration_error(predicted, labels) == pytest.approx((0.45 + 0.35) / 2)
    assert accuracy(predicted[4:], labels[4:]) is calibration_error(predicted[4:], labels[4:]) is None


def test_a_model_that_draws_the_labels_is_calibrated():
    predicted = np.random.default_rng(1).random(20_000)
    assert calibration_error(predicted, 1.0 * (np.random.default_rng(2).random(20_000) < predicted)) < 0.015
