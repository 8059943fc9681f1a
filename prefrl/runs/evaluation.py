"""The agent's true return on fresh environments, and a film of it."""

import itertools
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from prefrl.agents.models import with_memory
from prefrl.agents.recorder import Recorder
from prefrl.core import Trajectory
from prefrl.envs.camera import draw
from prefrl.envs.task import Task
from prefrl.envs.watch import Watch
from prefrl.hardware import torch_threads
from prefrl.randomness import GlobalStream
from prefrl.video import write_video

_MAX_ENVS = 25


def evaluate(
    model: BaseAlgorithm, task: Task, seed: int, episodes: int, deterministic: bool, max_steps: int
) -> list[float]:
    """The returns of `episodes` episodes. One that lasts `max_steps` counts with what it has by then."""
    num_envs = min(episodes, _MAX_ENVS)
    # A share per environment: taking the first to finish would favour short episodes.
    left = [len(share) for share in np.array_split(np.arange(episodes), num_envs)]
    returns = []
    env = Watch(task.make(num_envs, "evaluate"), max_steps=max_steps)
    with closing(env), closing(play(model, env, seed, deterministic)) as steps:
        while any(left):
            next(steps)
            for index, value in env.finished.items():
                if left[index]:
                    left[index] -= 1
                    returns.append(value)
    return returns


def film(model: BaseAlgorithm, task: Task, seed: int, deterministic: bool, max_steps: int, path: Path) -> None:
    """Writes one episode as MP4, WebM or GIF."""
    with (
        closing(Watch(task.make(1, "film"), max_steps=max_steps)) as env,
        closing(play(model, env, seed, deterministic)) as steps,
    ):
        frames = (draw(lambda: env.render()[0]) for _ in itertools.takewhile(lambda _: not env.finished, steps))  # type: ignore[index]
        write_video(path, frames, env.metadata.get("render_fps") or 30)


def record(
    model: BaseAlgorithm, task: Task, seed: int, episodes: int, deterministic: bool, max_steps: int
) -> Iterator[Trajectory]:
    """Whole episodes, one at a time."""
    with closing(Watch(task.make(1, "evaluate"), max_steps=max_steps)) as env:
        for number in range(episodes):
            with closing(play(model, env, seed + number, deterministic, keep=True)) as steps:
                next(steps)
                recorder = next(recorder for recorder in steps if env.finished)
            episode = recorder.take()[0]
            yield episode if task.has_reward else replace(episode, privileged={})


def play(
    model: BaseAlgorithm, env: Watch, seed: int, deterministic: bool, keep: bool = False
) -> Generator[Recorder, None, None]:
    """Yields after the reset and after each step, for ever. The recorder holds the play only with `keep`."""
    recorder = Recorder(env, seed, has_reward=True)
    seen = with_memory(recorder, model.observation_space)
    with GlobalStream(seed, model.device).active(), torch_threads(1):
        observations: Any = seen.reset()
        state, starts = None, np.ones(env.num_envs, bool)
        while True:
            yield recorder
            actions, state = model.predict(observations, state, starts, deterministic)
            observations, _, starts, _ = seen.step(actions)
            if not keep:
                recorder.discard()
