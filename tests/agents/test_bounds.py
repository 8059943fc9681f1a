import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy

from prefrl.agents.sb3.bounds import drawn_within_bounds


def test_only_means_beyond_a_bound_are_drawn_back_and_only_within_the_block():
    policy = ActorCriticPolicy(spaces.Box(0, 1), spaces.Box(0, 4, (3,)), lambda _: 0)
    policy.action_net.weight.data.zero_()
    policy.action_net.bias.data = torch.tensor([-2.0, 3.0, 8.0])

    def pull():
        means = policy.get_distribution(torch.zeros(5, 1)).mode()
        return torch.autograd.grad(0 * means.sum(), policy.action_net.bias)[0].tolist()

    with drawn_within_bounds(policy):
        assert pull() == pytest.approx([-0.5, 0, 1])
    assert pull() == [0, 0, 0]
