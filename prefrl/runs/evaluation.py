"""The true return of a run's agent on fresh environments, trained or untrained, and a film of its play."""

import itertools
import math
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, cast

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from prefrl.agents.saved import load_policy
from prefrl.compute.hardware import CPU, torch_threads
from prefrl.compute.randomness import derive_seed
from prefrl.config.sections import EvalSettings, TrainSettings
from prefrl.core import Trajectory
from prefrl.envs.camera import draw, fps_of
from prefrl.envs.task import Purpose, Task
from prefrl.envs.watch import Watch
from prefrl.errors import UsageError
from prefrl.formats.signature import has_image
from prefrl.play.objective import Objective, Scorer
from prefrl.play.recorder import Recorder
from prefrl.play.roles import Policy
from prefrl.rewards.true import ConstantReward, NoReward
from prefrl.runs.directory import read_summary
from prefrl.sequences import join
from prefrl.video import write_video

_TRIAL_EPISODES = 10
"""The most episodes that greedy and sampled actions each play before one of the two is chosen."""
_OTHER_EPISODES = 20
"""The most episodes that the mode which was not chosen plays for the summary."""
_CHOICE_SHARE = 0.08
"""The share of `eval.steps` that each mode may play before one is chosen."""
_OTHER_SHARE = 0.14
"""The share of `eval.steps` that the mode which was not chosen may play for the summary."""
_REACH = 10
"""A task is taken to be endless once an episode has lasted this many times the limit that training gave it."""
_SCORED_STEPS = 64
"""The number of steps that each environment plays before the reward model scores them."""
_MARGIN = 0.05
"""Sampled actions must gain this share. A smaller gain may be an error of the reward, and noise has its risks."""


class _Result(NamedTuple):
    true_return: float
    succeeded: bool
    is_cut: bool


class Evaluator:
    """Plays a policy on the task's own episodes. One that has to be cut counts with what it has by then.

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
        self._budget = settings.steps if episodes else None
        self._copies = task.num_envs if episodes else 1
        self._cut, self._length = self._max_steps, 1
        self.every = settings.every if self._measures else None

    def __call__(self) -> dict[str, Any]:
        """Returns the summary's `true_returns` and mode, any `success_rate`, and the episodes that had to be cut."""
        task, chooses = self._task, self._mode is None
        if self._measures or chooses:
            self._cut, self._length = _survey(self._policy, task, self._seed, self._mode, self._max_steps, self._budget)
        mode = self._choose() if self._mode is None else self._mode
        # One episode's worth of the budget may have gone into the survey.
        share = 1 - chooses * (2 * _CHOICE_SHARE + _OTHER_SHARE) - self._length / (self._budget or math.inf)
        results = self._results(mode, self._episodes, share) if self._measures else []
        returns = [result.true_return for result in results] if task.has_reward else []
        summary: dict[str, Any] = {"true_returns": returns, "deterministic": mode}
        if task.success:
            summary["success_rate"] = float(np.mean([result.succeeded for result in results])) if results else None
        if cut := sum(result.is_cut for result in results):
            summary |= {"cut_episodes": cut, "cut_at": self._cut}
        if chooses and returns:
            others = self._results(not mode, min(self._episodes, _OTHER_EPISODES), _OTHER_SHARE)
            for greedy, played in ((mode, results), (not mode, others)):
                summary[f"true_return_{'greedy' if greedy else 'sampled'}"] = float(
                    np.mean([x.true_return for x in played])
                )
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
        total, episodes = 0.0, self._affordable(min(self._episodes, _TRIAL_EPISODES), _CHOICE_SHARE)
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

    def _results(self, deterministic: bool, episodes: int, share: float) -> list[_Result]:
        """Plays `episodes` episodes, or as many as fit into `share` of the budget."""
        budget, results = share * self._budget if self._budget else math.inf, list[tuple[int, _Result]]()
        with (
            closing(self._open(self._affordable(episodes, share))) as env,
            closing(play(self._policy, env, self._seed, deterministic)) as steps,
        ):
            # Each environment has its quota, because taking the first to finish would favour short episodes.
            quotas = np.array([len(part) for part in np.array_split(np.arange(episodes), env.num_envs)])
            counts, spent, waves = np.zeros(env.num_envs, int), 0, 0
            next(steps)
            while (counts < quotas).any():
                next(steps)
                spent += env.num_envs
                for index, true_return in env.finished.items():
                    if counts[index] < quotas[index]:
                        results.append((counts[index], _Result(true_return, index in env.succeeded, index in env.cut)))
                    counts[index] += 1
                if counts.min() > waves and spent * (1 + 1 / (waves := counts.min())) > budget:
                    return [result for wave, result in results if wave < waves]
        return [result for _, result in results]

    def _affordable(self, episodes: int, share: float) -> int:
        """Returns how many of `episodes` fit into `share` of the budget if all of them are long, and at least one."""
        return min(episodes, max(int(share * self._budget / self._length), 1)) if self._budget else episodes

    def _open(self, episodes: int) -> Watch:
        task = self._task
        return Watch(task.make(min(episodes, self._copies), "evaluate"), self._cut, task.success)


def _survey(
    policy: Policy, task: Task, seed: int, deterministic: bool | None, max_steps: int, budget: int | None = None
) -> tuple[int, int]:
    """Returns the steps after which an episode is cut, and those that a long one is expected to take.

    Random play may have missed a task's time limit, so the policy plays one episode where none has been seen. The
    limit of training is kept only if the user gave it or no episode has ever ended, and that one finds no other.
    """
    found, horizon = task.probe(), task.settings.horizon
    longest = min(found.longest or max_steps, max_steps)
    may_be_endless = bool(horizon) or not found.terminates
    if not (found.limit and found.limit_is_ours and found.limit < max_steps and (may_be_endless or budget)):
        return max_steps, longest
    reach = min(max(_REACH * found.limit, (budget or 0) // 4), max_steps) if may_be_endless else max_steps
    with (
        closing(Watch(task.make(1, "evaluate"), reach)) as env,
        closing(play(policy, env, derive_seed(seed, "survey"), deterministic is not False, keep=True)) as steps,
    ):
        next(steps)
        for length, recorder in enumerate(steps, 1):  # noqa: B007
            if 0 in env.finished:
                break
            recorder.discard()
        terminated = recorder.take()[0].terminated
    if may_be_endless and (0 in env.cut or (horizon and terminated)):
        return found.limit, longest
    return max_steps, max(length, longest)


def _watched(policy: Policy, task: Task, seed: int, settings: EvalSettings, purpose: Purpose, copies: int = 1) -> Watch:
    """Returns environments whose episodes are cut where those of the evaluation are."""
    cut, _ = _survey(policy, task, seed, bool(settings.deterministic), settings.max_steps, settings.steps)
    return Watch(task.make(copies, purpose), cut)


def with_mode_of(run_dir: Path, settings: EvalSettings) -> EvalSettings:
    """Fills in the mode that the run has chosen. Until it has finished, its agent takes the likeliest actions."""
    chosen = (read_summary(run_dir) or {}).get("deterministic", True)
    return settings if settings.deterministic is not None else settings.model_copy(update={"deterministic": chosen})


def film(policy: Policy, task: Task, seed: int, settings: EvalSettings, path: Path) -> None:
    """Writes one episode as MP4, WebM or GIF."""
    with (
        closing(_watched(policy, task, seed, settings, "film")) as env,
        closing(play(policy, env, seed, bool(settings.deterministic))) as steps,
    ):
        frames = (draw(lambda: env.render()[0]) for _ in itertools.takewhile(lambda _: not env.finished, steps))  # type: ignore[index]
        write_video(path, frames, fps_of(env))


def record(policy: Policy, task: Task, seed: int, settings: EvalSettings) -> Iterator[Trajectory]:
    """Yields whole episodes. Several are played side by side, unless they are pictures, which would fill the memory."""
    copies = 1 if has_image(task.signature.observation_space) else min(task.num_envs, settings.episodes)
    with closing(_watched(policy, task, seed, settings, "evaluate", copies)) as env:
        for first in range(0, settings.episodes, copies):
            wanted = range(min(copies, settings.episodes - first))
            with closing(play(policy, env, seed + first, bool(settings.deterministic), keep=True)) as steps:
                recorder, playing = next(steps), set(wanted)
                while playing:
                    next(steps)
                    playing -= env.finished.keys()
            pieces = recorder.take()
            for number in wanted:
                episode = next(piece for piece in pieces if piece.episode == number)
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


def untrained_policy(run_dir: Path) -> Policy:
    """Returns the run's policy with fresh weights. Play it with sampled actions, as its likeliest one is arbitrary.

    SAC and its like play noise until they learn, since fresh weights may push one way. They get uniform actions here.
    """
    policy = load_policy(run_dir, CPU, trained=False)[0]
    is_uniform = isinstance(policy.model, OffPolicyAlgorithm) and isinstance(policy.model.action_space, spaces.Box)
    return cast(Policy, _Uniform()) if is_uniform else policy


def untrained_return(task: Task, run_dir: Path, settings: TrainSettings) -> float:
    """Returns the mean true return of the untrained policy, on the episodes of the run's final evaluation."""
    sampled = settings.eval.model_copy(update={"deterministic": False})
    evaluate = Evaluator(untrained_policy(run_dir), task, derive_seed(settings.seed, "eval"), sampled)
    return fmean(evaluate()["true_returns"])


class _Uniform:
    def play(self, recorder: Recorder, seed: int, deterministic: bool) -> Generator[None, None, None]:
        rng, space = np.random.default_rng(seed), cast(spaces.Box, recorder.action_space)
        recorder.reset()
        while True:
            yield
            recorder.step(rng.uniform(space.low, space.high, (recorder.num_envs, *space.shape)))
