"""A task that shows one picture gets a stack of them, and shifted images."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

import prefrl
from prefrl.agents.sb3.holding import distances
from prefrl.compute.encoders import Pixels, shifted
from prefrl.config.compose import compose
from prefrl.config.defaults import Facts
from prefrl.config.resolving import resolve
from prefrl.core import Trajectory
from prefrl.errors import UsageError

TINY = {"env.num_envs": 2, "agent.n_steps": 16, "agent.n_epochs": 1, "eval.episodes": 1, "progress": False}


class Fading(gym.Env):
    """The picture's brightness counts the steps."""

    observation_space, action_space = spaces.Box(0, 255, (28, 28, 3), np.uint8), spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.step(None)[0], {}

    def step(self, action):
        self.age += 1
        return np.full((28, 28, 3), 20 * self.age, np.uint8), float(self.age), False, False, {}


gym.register("Fading-v0", Fading, max_episode_steps=8)


def train(run_dir, **config):
    return prefrl.train("Fading-v0", steps=96, labels=4, run_dir=run_dir, config=TINY | config)


@pytest.mark.parametrize(
    ("shape", "facts", "memory", "stride", "shift"),
    [
        ((3, 48, 48), {}, 3, 2, 0.04),
        ((96, 96), {}, 3, 4, 0.04),
        ((4, 84, 84), {}, 1, 4, 0.04),
        ((3, 48, 48), {"clones": True}, 1, 2, 0.04),
        ((3, 48, 48), {"longest": 1}, 1, 2, 0.04),
        ((1, 42, 42), {"game": True}, 1, 2, 0),
    ],
)
def test_the_rules_for_pictures(shape, facts, memory, stride, shift):
    seen = {"observations": spaces.Box(0, 255, shape, np.uint8), "picture_side": shape[-1]}
    known = Facts(**seen, actions=spaces.Discrete(2), plays=True, **facts)
    agent = resolve(compose({"env": "gym"}, {"env.id": "Any-v0"}), known).settings.agent
    assert (agent.memory, agent.encoder.convs[0][2], agent.encoder.shift) == (memory, stride, shift)


def test_the_loaded_agent_plays_in_the_stacked_environment_and_the_reward_takes_single_pictures():
    result = train("run")
    env = prefrl.make_env("run", stacked=True)
    env.reset(seed=0)
    stack = env.step(env.action_space.sample())[0]
    assert stack[:, 0, 0].tolist() == [0] * 3 + [20] * 3 + [40] * 3
    action, single = prefrl.load_agent("run").predict(stack)[0], prefrl.make_env("run").reset()[0][None]
    assert result.reward(single, action[None], single).shape == (1,)


def test_a_start_keeps_its_stack_and_its_anchor_reads_stacks():
    first = train("first").agent
    assert train("second", **{"agent.init": "first"}).agent.observation_space.shape == (9, 28, 28)
    with pytest.raises(UsageError, match=r"rules out agent\.memory=2"):
        train("third", **{"agent.init": "first", "agent.memory": 2})

    env = prefrl.make_env("first", stacked=True)
    stacks = [env.reset(seed=0)[0], *(env.step(np.zeros(1, np.float32))[0] for _ in range(4))]
    actions = first.predict(np.array(stacks[:-1]), deterministic=True)[0]
    assert distances(first.policy, [Trajectory({"obs": np.array(stacks)[:, -3:]}, actions)]).max() < 1e-12


def test_a_shift_moves_all_channels_of_an_image_alike_and_within_its_reach():
    torch.manual_seed(0)
    images = torch.zeros(200, 2, 9, 9, dtype=torch.uint8)
    images[:, :, 4, 4] = 255
    places = shifted(images, 2).nonzero()[:, 2:].view(200, 2, 2)
    assert (places[:, 0] == places[:, 1]).all()
    assert {*map(tuple, places[:, 0].tolist())} == {(row, column) for row in range(2, 7) for column in range(2, 7)}


def test_only_updates_see_shifted_images():
    torch.manual_seed(0)
    encoder = Pixels((1, 12, 12), [[4, 4, 2]], 8, 1.0, False, shift=0.2)
    images = torch.randint(256, (16, 1, 12, 12), dtype=torch.uint8)
    with torch.no_grad():
        acting = encoder(images)
    assert not torch.allclose(encoder(images), acting) and torch.allclose(encoder.eval()(images), acting)
