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


class Evaluator:
    """Plays a policy on fresh environments. An episode that lasts `max_steps` counts with what it has by then."""

    def __init__(self, policy: Policy, task: Task, seed: int, settings: EvalSettings) -> None:
        self._policy, self._task, self._seed = policy, task, seed
        self._episodes = episodes = settings.episodes if task.has_reward or task.success else 0
        self._deterministic, self._max_steps = (settings.deterministic, settings.max_steps) if episodes else (True, 1)
        self.every = settings.every if episodes else None

    def __call__(self) -> dict[str, Any]:
        """Returns the summary's `true_returns`, and its `success_rate` if the task has one."""
        task, results = self._task, list(self._results()) if self._episodes else []
        rate = float(np.mean([success for _, success in results])) if results else None
        returns = [own for own, _ in results] if task.has_reward else []
        return {"true_returns": returns, **({"success_rate": rate} if task.success else {})}

    def _results(self) -> Iterator[tuple[float, bool]]:
        """Yields the return of each episode, and whether it succeeded."""
        num_envs = min(self._episodes, _MAX_ENVS)
        # Each environment has its share, because taking the first to finish would favour short episodes.
        left = [len(share) for share in np.array_split(np.arange(self._episodes), num_envs)]
        env = Watch(self._task.make(num_envs, "evaluate"), max_steps=self._max_steps, success=self._task.success)
        with closing(env), closing(play(self._policy, env, self._seed, self._deterministic)) as steps:
            while any(left):
                next(steps)
                for index in [index for index in env.finished if left[index]]:
                    left[index] -= 1
                    yield env.finished[index], index in env.succeeded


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
