"""Environments and data whose right answers are known."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

from prefrl.compute.hardware import CPU
from prefrl.compute.randomness import derive_seed
from prefrl.config.compose import compose
from prefrl.config.resolving import draft
from prefrl.core import Comparison, Fragment, Query, Trajectory
from prefrl.envs.copies import Copies
from prefrl.envs.observations import Reading
from prefrl.envs.standard import Standard
from prefrl.envs.task import build_task
from prefrl.formats.signature import Signature
from prefrl.recipes.method import training_parts
from prefrl.rewards.building import RewardContext, build_reward
from prefrl.rewards.true import TrueReward

VECTORS = Signature(spaces.Box(-9, 9, (3,), np.float32), spaces.Discrete(2))


class Counter(gym.Env):
    """Counts from 0 in one reused buffer, and pays `reward` a step."""

    observation_space = spaces.Box(0, 1000, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, horizon=3, reward=1.0, terminates=False):
        self.horizon, self.reward, self.terminates = horizon, reward, terminates
        self.count = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count[:] = 0
        return self.count, {}

    def step(self, action):
        self.count += 1
        over = bool(self.count[0] >= self.horizon)
        return self.count, self.reward, over and self.terminates, over and not self.terminates, {}


class Match(gym.Env):
    """Pays 1 for naming the symbol on show, of four. Chance earns 5 of 20."""

    observation_space = action_space = spaces.Discrete(4)

    def __init__(self, sign=1.0):
        self.sign = sign

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.symbol = 0, self.np_random.integers(4)
        return self.symbol, {}

    def step(self, action):
        reward = self.sign * float(action == self.symbol)
        self.steps, self.symbol = self.steps + 1, self.np_random.integers(4)
        return self.symbol, reward, False, self.steps == 20, {}


class Noise(gym.Env):
    """Random observations and rewards in any spaces. It checks the actions that it gets."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space
        self.steps += 1
        return self.observation_space.sample(), self.np_random.random(), False, self.steps == 8, {}


def standard(env):
    return Standard(env, Reading(env.observation_space), has_reward=True)


def batch(makers):
    first = makers[0]()
    return Copies(makers, Signature(first.observation_space, first.action_space))


def trajectory(steps=5, seed=0, signature=VECTORS, rewards=None):
    """Random steps. The true reward is the first number of the next observation, unless given."""
    rng = np.random.default_rng(seed)
    space = signature.observation_space
    shape = (steps + 1, *space.shape)
    states = rng.integers(256, size=shape) if space.dtype == np.uint8 else rng.normal(size=shape)
    states = states.astype(space.dtype)
    rewards = states[1:].reshape(steps, -1)[:, 0] if rewards is None else rewards
    return Trajectory({"obs": states}, rng.integers(2, size=steps), {"true_reward": np.array(rewards, float)})


def query(first, second):
    """Of two fragments with these true rewards."""
    return Query(*(Fragment.copy_of(trajectory(len(x), i, rewards=x)) for i, x in enumerate((first, second))))


def comparisons(count, steps=5, signature=VECTORS, seed=0):
    """Labelled by the true return."""
    result = []
    for number in range(seed, seed + count):
        length = steps[number % len(steps)] if isinstance(steps, list) else steps
        first, second = (Fragment.copy_of(trajectory(length, 2 * number + side, signature)) for side in (0, 1))
        result.append(Comparison(Query(first, second), float(first.true_rewards.sum() > second.true_rewards.sum())))
    return result


def settings(overrides=None, **choices):
    """The typed settings of `prefrl train GROUP=OPTION ... KEY=VALUE ...`."""
    return draft(compose({"env": "gym", **choices}, overrides))


def task(overrides=None, **choices):
    return build_task(settings(overrides, **choices).env, threads=1)


def true_reward(**own):
    return TrueReward(settings({"reward": own}, reward="true").reward)


def trainer(option="mlp", signature=VECTORS, context=5, hardware=CPU, method=None, candidates=None, **own):
    """The reward model of `reward=option`. In its own settings, `__` stands for a dot."""
    overrides = {"reward." + key.replace("__", ".", 1 if key.endswith("_") else -1): x for key, x in own.items()}
    whole = settings({**overrides, "method": method or {}}, reward=option)
    run = RewardContext(
        signature=signature,
        hardware=hardware,
        seed=derive_seed(0, "reward"),
        context=context,
        centre=True,
        parts=training_parts(whole, candidates, 0),
    )
    return build_reward(whole.reward, run)


def same_weights(first, second):
    first, second = first.state_dict(), second.state_dict()
    return first.keys() == second.keys() and all(torch.equal(first[key].cpu(), second[key].cpu()) for key in first)


class Corridor(gym.Env):
    """Dict observations, no reward, and an early end at the far left. A white bar shows the position."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    action_space = spaces.Discrete(2)

    def __init__(self, render_mode=None, seeded=True):
        self.render_mode, self.seeded = render_mode, seeded
        self.observation_space = spaces.Dict(place=spaces.Box(-1, 1, (1,), np.float32), lit=spaces.Discrete(2))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = int(self.np_random.integers(3, 12)), 0
        return self.observe(), {}

    def step(self, action):
        slips = (self.np_random if self.seeded else np.random.default_rng()).random() < 0.2
        self.place, self.steps = min(self.place + (0 if slips else 2 * action - 1), 15), self.steps + 1
        return self.observe(), 0.0, self.place == 0, self.steps == 30, {}

    def observe(self):
        return {"place": np.array([self.place / 8 - 1], np.float32), "lit": self.steps % 2}

    def render(self):
        frame = np.zeros((33, 64, 3), np.uint8)
        frame[:, 4 * self.place : 4 * self.place + 4] = 255
        return frame


def places(clip):
    """Reads the corridor's positions off its frames."""
    return [int(frame[5, :, 0].reshape(16, 4).sum(axis=1).argmax()) for frame in clip]
