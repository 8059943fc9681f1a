from dataclasses import replace

import numpy as np
import pytest

from tests import toys


def test_the_reward_is_clipped_then_centred_then_scaled():
    played = toys.trajectory(3, rewards=np.array([-5.0, 1.0, 5.0]))
    assert toys.true_reward(clip=2.0, gain=0.5, centre=1.0).score([played]).tolist() == [[-1.5, 0.0, 0.5]]


def test_reported_returns_are_the_tasks_own(train):
    config = {"reward.centre": -3.0, "reward.gain": 10.0}
    assert 0 <= train(toys.Match, config, reward="true").summary["true_return"] <= 20


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_without_a_gain_it_follows_the_play_and_keeps_its_zero_once_episodes_end(unit):
    reward, played = toys.true_reward(), toys.trajectory(2, rewards=unit * np.array([1.0, 7.0]))
    assert reward.lacks_play
    reward.observe([played])
    np.testing.assert_allclose(reward.score([played]), [[-0.15, 0.15]], rtol=1e-5)
    version = reward.version
    reward.observe([played])
    assert reward.version == version
    reward.observe([replace(played, terminated=True)])
    np.testing.assert_allclose(reward.score([played]), [[0.03, 0.21]], rtol=1e-5)
    assert reward.version > version


@pytest.mark.parametrize(
    ("rewards", "ends", "flat"),
    [([-1, -1, -1], False, True), ([-1, -1, -1], True, False), ([0, 0, 0], True, True), ([0, 0, 1], False, False)],
)
def test_it_is_flat_while_all_play_is_equally_good(rewards, ends, flat):
    reward = toys.true_reward()
    reward.observe([replace(toys.trajectory(3, rewards=np.array(rewards, float)), terminated=ends)] * 5)
    assert reward.is_flat() == flat
