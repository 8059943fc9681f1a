"""The agent's true return on fresh environments, and a film of it."""

import itertools
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from prefrl.agents.recorder import Recorder
from prefrl.agents.roles import Policy
from prefrl.compute.hardware import torch_threads
from prefrl.config.sections import EvalSettings
from prefrl.core import Trajectory
from prefrl.envs.camera import draw, fps_of
from prefrl.envs.task import Task
from prefrl.envs.watch import Watch
from prefrl.video import write_video

_MAX_ENVS = 25


def evaluate(policy: Policy, task: Task, seed: int, settings: EvalSettings) -> dict[str, Any]:
    """Returns the summary's `true_returns`, and its `success_rate` if the task has one.

    An episode that lasts `max_steps` counts with what it has by then.
    """
    returns: list[float] = []
    successes: list[bool] = []
    if settings.episodes and (task.has_reward or task.success):
        num_envs = min(settings.episodes, _MAX_ENVS)
        # Each environment has its share, because taking the first to finish would favour short episodes.
        left = [len(share) for share in np.array_split(np.arange(settings.episodes), num_envs)]
        env = Watch(task.make(num_envs, "evaluate"), max_steps=settings.max_steps, success=task.success)
        with closing(env), closing(play(policy, env, seed, settings.deterministic)) as steps:
            while any(left):
                next(steps)
                for index in [index for index in env.finished if left[index]]:
                    left[index] -= 1
                    returns.append(env.finished[index])
                    successes.append(index in env.succeeded)
    rate = {"success_rate": float(np.mean(successes)) if successes else None} if task.success else {}
    return {"true_returns": returns if task.has_reward else [], **rate}


def film(policy: Policy, task: Task, seed: int, settings: EvalSettings, path: Path) -> None:
    """Writes one episode as MP4, WebM or GIF."""
    with (
        closing(Watch(task.make(1, "film"), max_steps=settings.max_steps)) as env,
        closing(play(policy, env, seed, settings.deterministic)) as steps,
    ):
        frames = (draw(lambda: env.render()[0]) for _ in itertools.takewhile(lambda _: not env.finished, steps))  # type: ignore[index]
        write_video(path, frames, fps_of(env))


def record(policy: Policy, task: Task, seed: int, settings: EvalSettings) -> Iterator[Trajectory]:
    """Yields whole episodes, one at a time."""
    with closing(Watch(task.make(1, "evaluate"), max_steps=settings.max_steps)) as env:
        for number in range(settings.episodes):
            with closing(play(policy, env, seed + number, settings.deterministic, keep=True)) as steps:
                next(steps)
                recorder = next(recorder for recorder in steps if env.finished)
            episode = recorder.take()[0]
            yield episode if task.has_reward else replace(episode, privileged={})


def play(
    policy: Policy, env: Watch, seed: int, deterministic: bool, keep: bool = False
) -> Generator[Recorder, None, None]:
    """Yields after the reset and after each step, for ever. The recorder holds the play only with `keep`."""
    recorder = Recorder(env, seed, has_reward=True)
    with torch_threads(1), closing(policy.play(recorder, seed, deterministic)) as steps:
        for _ in steps:
            if not keep:
                recorder.discard()
            yield recorder
