"""A run's policy as it played before training, and the return that it earned."""

from collections.abc import Generator
from pathlib import Path
from statistics import fmean
from typing import cast

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from prefrl.agents.saved import load_policy
from prefrl.compute.hardware import CPU
from prefrl.compute.randomness import derive_seed
from prefrl.config.sections import TrainSettings
from prefrl.envs.task import Task
from prefrl.play.recorder import Recorder
from prefrl.play.roles import Policy
from prefrl.runs.evaluation import Evaluator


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
