"""Behaviours that a person might ask for, on tasks that have no reward for them.

    prefrl train env=gym env.id=experiments.behaviours:CheetahRears-v0 labels=100 teacher=noisy fragment_length=20

Each environment pays a taste from 0 to 1 for every step. The taste stands in for the person, so only simulated teachers
and the evaluation read it. An episode lasts ten seconds, whether or not the body falls. Studies report on `SUITE`, and
settings are tuned on `TUNING`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import gymnasium as gym
import numpy as np

EPISODE_SECONDS = 10
RANDOM_STEPS = 20_000
"""The steps of random play that set the score's 0. A few episodes would not do, as some ants tip over."""


@dataclass(frozen=True)
class Body:
    """A task of Gymnasium, and the settings with which it is made."""

    task: str
    steps_per_second: int
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Behaviour:
    body: Body
    taste: Callable[[np.ndarray], Any]
    """Takes observations with their inputs on the first axis, and returns how well each shows the behaviour."""

    @property
    def episode_steps(self) -> int:
        return EPISODE_SECONDS * self.body.steps_per_second


def bump(values: Any, at: float, width: float) -> Any:
    """Returns 1 for a value of `at`, and a half at a distance of `width`. Its tails still tell bad from worse."""
    return width**2 / (width**2 + (values - at) ** 2)


def _ant_is_level(obs: np.ndarray) -> Any:
    """Returns the cosine of the torso's tilt, or 0 once it has tipped over."""
    return np.maximum(1 - 2 * obs[2] ** 2 - 2 * obs[3] ** 2, 0)


def _elbow(obs: np.ndarray) -> Any:
    return np.arctan2(obs[3], obs[1])


ANT = Body("Ant-v5", 20, {"include_cfrc_ext_in_observation": False})
CHEETAH = Body("HalfCheetah-v5", 20)
HOPPER = Body("Hopper-v5", 125)
PENDULUM = Body("Pendulum-v1", 20)
REACHER = Body("Reacher-v5", 50)
SWIMMER = Body("Swimmer-v5", 25)
WALKER = Body("Walker2d-v5", 125)

SUITE = {
    "CheetahBackwards": Behaviour(CHEETAH, lambda obs: bump(obs[8], -3, 1.5) * bump(obs[1], 0, 0.8)),
    "CheetahRears": Behaviour(CHEETAH, lambda obs: bump(obs[1], -1.1, 0.4) * bump(obs[8], 0, 2)),
    "AntSpins": Behaviour(ANT, lambda obs: bump(obs[18], 3, 1.5) * _ant_is_level(obs)),
    "WalkerOneLeg": Behaviour(WALKER, lambda obs: bump(obs[0], 1.25, 0.25) * bump(obs[2] - obs[5], -1.2, 0.6)),
    "ReacherSweeps": Behaviour(REACHER, lambda obs: bump(obs[6], 3, 1.5) * bump(_elbow(obs), 0, 0.8)),
}
TUNING = {
    "CheetahBows": Behaviour(CHEETAH, lambda obs: bump(obs[1], 0.9, 0.4) * bump(obs[8], 0, 2)),
    "CheetahSplits": Behaviour(CHEETAH, lambda obs: bump(obs[2] - obs[5], 1.3, 0.5) * bump(obs[1], 0, 0.8)),
    "AntSidles": Behaviour(ANT, lambda obs: bump(obs[14], 1.5, 0.8) * _ant_is_level(obs)),
    "HopperCrouches": Behaviour(HOPPER, lambda obs: bump(obs[0], 0.9, 0.15) * bump(obs[1], 0, 0.6)),
    "WalkerKneels": Behaviour(WALKER, lambda obs: bump(obs[0], 0.7, 0.2) * bump(obs[3] - obs[6], 0, 0.5)),
    "ReacherFolds": Behaviour(REACHER, lambda obs: bump(_elbow(obs), 2, 0.5) * bump(obs[6], -4, 2)),
    "SwimmerCurls": Behaviour(SWIMMER, lambda obs: bump(obs[1], 1, 0.4) * bump(obs[1] - obs[2], 0, 0.5)),
    "PendulumWhirls": Behaviour(PENDULUM, lambda obs: bump(obs[2], -6, 2)),
}
BEHAVIOURS = SUITE | TUNING


class _Tasted(gym.Wrapper):
    """Pays the taste in place of the task's reward, and never ends an episode."""

    def __init__(self, behaviour: Behaviour, render_mode: str | None = None) -> None:
        body = behaviour.body
        super().__init__(gym.make(body.task, render_mode=render_mode, **body.settings).unwrapped)
        self._taste = behaviour.taste

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        obs, *_, info = self.env.step(action)
        return obs, float(self._taste(obs)), False, False, info


for _name, _behaviour in BEHAVIOURS.items():
    gym.register(f"{_name}-v0", partial(_Tasted, _behaviour), max_episode_steps=_behaviour.episode_steps)


def task_line(name: str) -> str:
    """Returns the words of `prefrl train` that choose this behaviour, with clips of one second."""
    return f"env=gym env.id=experiments.behaviours:{name}-v0 fragment_length={BEHAVIOURS[name].body.steps_per_second}"


@cache
def random_return(name: str) -> float:
    """Returns the mean return of uniformly random actions, over episodes with fixed seeds."""
    total, steps = 0.0, BEHAVIOURS[name].episode_steps
    with gym.make(f"{name}-v0") as env:
        env.action_space.seed(0)
        for seed in range(RANDOM_STEPS // steps):
            env.reset(seed=seed)
            total += sum(float(env.step(env.action_space.sample())[1]) for _ in range(steps))
    return total / (RANDOM_STEPS // steps)


def score(name: str, true_return: float) -> float:
    """Places a run's true return between 0, which is random play or worse, and 1, a taste of 1 on every step."""
    return float(np.interp(true_return, (random_return(name), BEHAVIOURS[name].episode_steps), (0, 1)))
