"""The code inside exported files does what stable-baselines3 and our environments do."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import QRDQN, TQC, MaskablePPO
from stable_baselines3 import PPO, SAC, TD3

from prefrl.agents.sb3 import portable
from prefrl.envs.observations import Reading
from prefrl.envs.standard import native_form
from tests import toys

FORCES, DRAWS = spaces.Box(np.float32([-4, 0]), np.float32([4, 2])), 4_000


@pytest.mark.parametrize(
    ("algorithm", "actions", "settings"),
    [
        (PPO, FORCES, {}),
        (PPO, FORCES, {"use_sde": True}),
        (PPO, spaces.MultiBinary(3), {}),
        (SAC, FORCES, {"use_sde": True}),
        (TQC, FORCES, {}),
        (TD3, FORCES, {}),
        (QRDQN, spaces.Discrete(3), {}),
        (MaskablePPO, spaces.MultiDiscrete([2, 3]), {}),
        (MaskablePPO, spaces.MultiBinary(2), {}),
    ],
)
def test_choices_are_distributed_as_those_of_predict(algorithm, actions, settings):
    env = toys.Noise(spaces.Box(-1, 1, (3,)), actions)
    model = algorithm("MlpPolicy", env, policy_kwargs={"net_arch": [8]}, seed=0, **settings)
    policy, obs = model.policy.requires_grad_(False), torch.tensor([[0.5, -1, 1]]).repeat(DRAWS, 1)
    for weight in policy.parameters():
        weight.add_(0.3 * torch.randn_like(weight))
    masks = torch.ones(DRAWS, 5 if isinstance(actions, spaces.MultiDiscrete) else 4, dtype=torch.bool)
    masks[:, 2] = False
    given = {"action_masks": masks.numpy()} if algorithm is MaskablePPO else {}
    if model.use_sde:
        policy.reset_noise(DRAWS)
    for samples in (False, True):
        ours = portable.choose(policy, obs, samples, masks if given else None).numpy()
        theirs = policy.predict(obs.numpy(), deterministic=not samples, **given)[0]
        margin = 0.1 * theirs.std(axis=0).max() + 1e-3
        np.testing.assert_allclose([ours.mean(0), ours.std(0)], [theirs.mean(0), theirs.std(0)], atol=margin)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(4, start=-2),
        spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[0, 1], [2, 3]]),
        spaces.Box(0, 255, (12, 14, 3), np.uint8),
        spaces.Box(0, 255, (2, 12, 14, 3), np.uint8),
        spaces.Box(0, 1, (3, 12, 14)),
        spaces.Box(0, 255, (28, 30), np.int64),
    ],
)
def test_observations_are_converted_as_the_run_converted_them(space):
    space.seed(0)
    reading, values = Reading(space), np.array([space.sample() for _ in range(3)])
    (part,) = native_form(space, reading.space, spaces.Discrete(2), False)["observations"]
    np.testing.assert_array_equal(portable.as_seen(torch.from_numpy(values), part), reading(values, (3,)))
