"""The bench's tasks, and the play that is recorded on them.

Some play is that of an agent that learns the true reward. It is plain stable-baselines3, so the play stays the same
when prefrl's presets change. The other play is that of `varied.py`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from experiments.behaviours import BEHAVIOURS, SUITE
from experiments.bench.toys import Goal, Peak, Ridge
from experiments.bench.varied import Script, metaworld, metaworld_script, play_varied
from prefrl.core import Trajectory

FOLDER = Path("runs/bench")


@dataclass(frozen=True)
class Task:
    make: Callable[[], gym.Env]
    algorithm: type[PPO] | type[SAC] | None
    """The agent that plays, or None for varied play."""
    steps: int
    fragment_length: int
    held_out: bool = False
    """Whether the task is kept out of all tuning."""
    script: Script | None = None


def _walker() -> gym.Env:
    return gym.wrappers.FlattenObservation(gym.make("shimmy:dm_control/walker-walk-v0"))


TASKS = {
    "pendulum": Task(partial(gym.make, "Pendulum-v1"), PPO, 60_000, 25),
    "cartpole": Task(partial(gym.make, "seals:seals/CartPole-v0"), PPO, 60_000, 25),
    "ridge": Task(Ridge, PPO, 30_000, 25),
    "halfcheetah": Task(partial(gym.make, "seals:seals/HalfCheetah-v1"), PPO, 300_000, 30),
    "walker-walk": Task(_walker, SAC, 100_000, 50),
    "hopper": Task(partial(gym.make, "seals:seals/Hopper-v1"), SAC, 100_000, 30, held_out=True),
    "peak": Task(Peak, PPO, 30_000, 25, held_out=True),
    "goal": Task(Goal, None, 30_000, 25, script=Goal.script),
}
for _name in ("button-press", "drawer-open", "door-open"):
    TASKS[_name] = Task(partial(metaworld, _name), None, 20_000, 25, script=partial(metaworld_script, _name))
for _name, _behaviour in BEHAVIOURS.items():
    _second = _behaviour.body.steps_per_second
    TASKS[_name] = Task(partial(gym.make, f"{_name}-v0"), None, 1_200 * _second, _second, held_out=_name in SUITE)
_VARIED_FRAGMENTS = 4
"""The length of an episode of varied play, in fragments."""


class _Diary(gym.Wrapper):
    """Appends each finished episode to `episodes`, as its observations, actions and rewards."""

    def __init__(self, env: gym.Env, episodes: list[tuple[list[Any], ...]]) -> None:
        super().__init__(env)
        self._episodes = episodes

    def reset(self, **options: Any) -> Any:
        observation, info = self.env.reset(**options)
        self._columns: tuple[list[Any], ...] = [observation.copy()], [], []
        return observation, info

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        for column, value in zip(self._columns, (observation, action, reward), strict=True):
            column.append(np.array(value))
        if terminated or truncated:
            self._episodes.append(self._columns)
        return observation, reward, terminated, truncated, info


def episodes_of(name: str) -> list[Trajectory]:
    """Returns the task's episodes in the order in which they were played. The first call records them."""
    path = FOLDER / f"{name}.npz"
    if not path.exists():
        _record(TASKS[name], path)
    with np.load(path) as file:
        rows = zip(file["obs"], file["action"], file["reward"], strict=True)
    return [Trajectory({"obs": o}, a, {"true_reward": r}, number) for number, (o, a, r) in enumerate(rows)]


def _record(task: Task, path: Path) -> None:
    torch.set_num_threads(1)
    episodes: list[tuple[list[Any], ...]] = []
    if task.algorithm is None:
        length = _VARIED_FRAGMENTS * task.fragment_length
        env = _Diary(gym.wrappers.TimeLimit(task.make(), length), episodes)
        play_varied(env, task.steps, length, task.fragment_length, task.script)
    else:
        _learn(task, DummyVecEnv([lambda: _Diary(task.make(), episodes)] * 4))
    obs, action, reward = (np.array(column) for column in zip(*episodes, strict=True))
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, obs=obs.astype(np.float32), action=action, reward=reward)


def _learn(task: Task, env: DummyVecEnv) -> None:
    if task.algorithm is PPO:
        PPO("MlpPolicy", VecNormalize(env, gamma=0.95), 1e-3, 256, 256, gamma=0.95, seed=0).learn(task.steps)
    else:
        network = {"net_arch": [128, 128]}
        SAC("MlpPolicy", env, 1e-3, batch_size=128, tau=0.01, gradient_steps=2, policy_kwargs=network, seed=0).learn(
            task.steps
        )
