import numpy as np

from tests import toys


def test_the_reward_is_clipped_then_centred_then_scaled():
    played = toys.trajectory(3, rewards=np.array([-5.0, 1.0, 5.0]))
    assert toys.true_reward(clip=2.0, gain=0.5, centre=1.0).score([played]).tolist() == [[-1.5, 0.0, 0.5]]


def test_reported_returns_are_the_tasks_own(train):
    config = {"reward.centre": -3.0, "reward.gain": 10.0}
    assert 0 <= train(toys.Match, config, reward="true").summary["true_return"] <= 20
