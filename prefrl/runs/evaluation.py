"""The agent's true return on fresh environments, and a film of it."""

import itertools
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from prefrl.agents.recorder import Recorder
from prefrl.compute.hardware import torch_threads
from prefrl.compute.randomness import derive_seed
from prefrl.config.sections import EvalSettings
from prefrl.core import Trajectory
from prefrl.envs.camera import draw, fps_of
from prefrl.envs.task import Task
from prefrl.envs.watch import Watch
from prefrl.errors import UsageError
from prefrl.play.objective import Objective, Scorer
from prefrl.play.roles import Policy
from prefrl.rewards.true import ConstantReward, NoReward
from prefrl.runs.directory import read_summary
from prefrl.sequences import join
from prefrl.video import write_video

_TRIAL_EPISODES, _OTHER_EPISODES = 10, 20
"""The most episodes that each mode plays to be chosen, and that the mode which was not chosen plays for the summary."""
_SCORED_STEPS = 64
_MARGIN = 0.05
"""Sampled actions must gain this share. A smaller gain may be an error of the reward, and noise has its risks."""


class Evaluator:
    """Plays a policy on the task's own episodes. One that lasts `max_steps` counts with what it has by then.

    Unless the settings name a mode, the one with the higher return under `objective` is chosen, on episodes of its own.
    The true reward therefore has no say in how the saved agent acts.
    """

    def __init__(
        self,
        policy: Policy,
        task: Task,
        seed: int,
        settings: EvalSettings,
        objective: Callable[[], Objective] | None = None,
    ) -> None:
        self._policy, self._task, self._seed, self._objective = policy, task, seed, objective
        self._episodes = episodes = settings.episodes
        self._measures = bool(episodes and (task.has_reward or task.success))
        self._mode, self._max_steps = (settings.deterministic, settings.max_steps) if episodes else (True, 1)
        self._copies = task.num_envs if episodes else 1
        self.every = settings.every if self._measures else None

    def __call__(self) -> dict[str, Any]:
        """Returns the summary's `true_returns` and mode, and its `success_rate` if the task has one."""
        task, mode = self._task, self._choose() if self._mode is None else self._mode
        results = list(self._results(mode, self._episodes)) if self._measures else []
        returns = [own for own, _ in results] if task.has_reward else []
        summary: dict[str, Any] = {"true_returns": returns, "deterministic": mode}
        if task.success:
            summary["success_rate"] = float(np.mean([success for _, success in results])) if results else None
        if self._mode is None and returns:
            others = [own for own, _ in self._results(not mode, min(self._episodes, _OTHER_EPISODES))]
            for greedy, own in ((mode, returns), (not mode, others)):
                summary[f"true_return_{'greedy' if greedy else 'sampled'}"] = float(np.mean(own))
        return summary

    def require_further_copy(self) -> None:
        try:
            self._task.make(1, "evaluate").close()
        except Exception as error:
            raise UsageError(
                f"eval.every needs environments beside those of training, but one more cannot be opened ({error}). "
                "Set eval.every=null."
            ) from error

    def _choose(self) -> bool:
        objective = self._objective() if self._objective else None
        reward = objective.reward if objective else None
        if not (objective and reward and reward.version) or isinstance(reward, ConstantReward | NoReward):
            return True
        greedy, sampled = (self._learned_return(objective, mode) for mode in (True, False))
        return sampled <= greedy + _MARGIN * abs(greedy)

    def _learned_return(self, reward: Objective, deterministic: bool) -> float:
        """Returns the sum over a few episodes, which begin alike in both modes."""
        total, episodes = 0.0, min(self._episodes, _TRIAL_EPISODES)
        with closing(self._open(episodes)) as env:
            for batch in range(max(episodes // env.num_envs, 1)):
                seed, source, playing = (
                    derive_seed(self._seed, f"mode {batch}"),
                    Scorer(),
                    set(range(env.num_envs)),
                )
                with closing(play(self._policy, env, seed, deterministic, keep=True)) as steps:
                    next(steps)
                    while playing:
                        for recorder in itertools.islice(steps, _SCORED_STEPS):  # noqa: B007
                            if not (playing := playing - env.finished.keys()):
                                break
                        firsts = [piece for piece in recorder.take() if piece.episode < env.num_envs]
                        total += float(join([x.learned_rewards for x in source.assign(reward, firsts)]).sum())
        return total

    def _results(self, deterministic: bool, episodes: int) -> Iterator[tuple[float, bool]]:
        """Yields the return of each episode, and whether it succeeded."""
        with closing(self._open(episodes)) as env, closing(play(self._policy, env, self._seed, deterministic)) as steps:
            # Each environment has its share, because taking the first to finish would favour short episodes.
            left = [len(share) for share in np.array_split(np.arange(episodes), env.num_envs)]
            while any(left):
                next(steps)
                for index in [index for index in env.finished if left[index]]:
                    left[index] -= 1
                    yield env.finished[index], index in env.succeeded

    def _open(self, episodes: int) -> Watch:
        task = self._task
        return Watch(task.make(min(episodes, self._copies), "evaluate"), self._max_steps, task.success)


def with_mode_of(run_dir: Path, settings: EvalSettings) -> EvalSettings:
    """Fills in the mode that the run has chosen. Until it has finished, its agent takes the likeliest actions."""
    chosen = (read_summary(run_dir) or {}).get("deterministic", True)
    return settings if settings.deterministic is not None else settings.model_copy(update={"deterministic": chosen})


def film(policy: Policy, task: Task, seed: int, settings: EvalSettings, path: Path) -> None:
    """Writes one episode as MP4, WebM or GIF."""
    with (
        closing(Watch(task.make(1, "film"), max_steps=settings.max_steps)) as env,
        closing(play(policy, env, seed, bool(settings.deterministic))) as steps,
    ):
        frames = (draw(lambda: env.render()[0]) for _ in itertools.takewhile(lambda _: not env.finished, steps))  # type: ignore[index]
        write_video(path, frames, fps_of(env))


def record(policy: Policy, task: Task, seed: int, settings: EvalSettings) -> Iterator[Trajectory]:
    """Yields whole episodes, one at a time."""
    with closing(Watch(task.make(1, "evaluate"), max_steps=settings.max_steps)) as env:
        for number in range(settings.episodes):
            with closing(play(policy, env, seed + number, bool(settings.deterministic), keep=True)) as steps:
                next(steps)
                recorder = next(recorder for recorder in steps if 0 in env.finished)
            episode = next(piece for piece in recorder.take() if piece.episode == 0)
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
