"""Puts the parts together."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from torch import nn

from prefrl.agents.cloning import clone
from prefrl.agents.saved import save_model
from prefrl.build.agent import build_agent
from prefrl.build.candidates import build_candidates, fragment_lengths
from prefrl.build.reward import build_reward, require_ensemble
from prefrl.build.rollouts import build_rollouts, build_task
from prefrl.build.store import Store
from prefrl.build.teacher import build_teacher
from prefrl.core import RewardModel
from prefrl.envs.watch import require_fixed_horizon
from prefrl.errors import UsageError
from prefrl.hardware import choose_hardware, tuned_for
from prefrl.loop import Budget, Progress, rounds
from prefrl.queries.schedule import Schedule
from prefrl.queries.selectors import Disagreement
from prefrl.randomness import derive_seed
from prefrl.rewards.ensemble import Ensemble
from prefrl.rewards.saved import frozen, save_ensemble
from prefrl.rewards.true import TrueReward
from prefrl.runs.directory import choose_directory, claimed
from prefrl.runs.display import Display
from prefrl.runs.evaluation import evaluate
from prefrl.runs.hacking import HackingAlarm
from prefrl.runs.logs import require_loggers
from prefrl.runs.metrics import Meter
from prefrl.runs.run import Run
from prefrl.runs.signals import deferred_signals
from prefrl.signature import has_image
from prefrl.targets import Config, instantiate, locate, require_verbs
from prefrl.teachers.simulated import Simulated


@dataclass(frozen=True)
class Given:
    """What the caller brings. Its objects take the place of what the config describes."""

    model: BaseAlgorithm | None = None
    network: nn.Module | None = None
    teacher: Any = None
    cpus: int | None = None
    """This job's share, where several run at once."""


@dataclass(frozen=True)
class Built:
    run: Run
    model: BaseAlgorithm
    reward: RewardModel


@contextmanager
def build(config: Config, given: Given = Given()) -> Iterator[Built]:
    """A run that is ready to go, or to go on. Whatever can be refused is refused before its directory is made."""
    started, seed = time.monotonic(), config["seed"]
    directory = choose_directory(config, str(config["env"].get("game") or config["env"].get("id") or "run"))
    hardware = choose_hardware(config["device"], config["precision"])
    require_loggers(config)
    kind = locate(config["reward"]["_target_"])
    baseline, learned = kind is TrueReward, kind not in (TrueReward, frozen)

    # A signal takes its course only once the directory is free for the requeued job.
    with ExitStack() as outer, ExitStack() as stack:
        task = build_task(config, given.cpus)
        images = has_image(task.signature.observation_space)
        threads = stack.enter_context(tuned_for(images, config["threads"], given.cpus))
        episodes = task.probe(derive_seed(seed, "probe"))
        if baseline and not task.has_reward:
            raise UsageError("reward=true needs a reward, but env.has_reward=false.")
        horizons = None if baseline or task.allow_variable_horizon else episodes
        require_fixed_horizon(horizons or ())
        lengths = fragment_lengths(config["fragment_length"], episodes) if learned else (1, 1)
        rollouts = build_rollouts(config, task, hardware, horizons, lengths, given.model, threads, stack)
        model = rollouts.learner.model

        teacher = build_teacher(config, given.teacher, rollouts.tally.mean_reward)
        simulated = isinstance(teacher, Simulated) and learned and config["labels"] > 0
        if simulated and not task.has_reward:
            raise UsageError(
                "A simulated teacher needs the true reward, but env.has_reward=false. Give your own with "
                "teacher._target_=my_module.prefer, or train on stored labels with labels=0 labels_from=RUN."
            )
        store = Store(config, directory, task.signature)
        candidates, demos = build_candidates(config, task.signature, lengths, rollouts.play, simulated, store.add_demos)
        centre = not task.allow_variable_horizon
        reward = build_reward(config, task.signature, hardware, lengths[1], centre, given.network, candidates)
        labels = 0 if reward.version else config["labels"]
        if not (labels or store.imported or reward.version or (demos and config["demo"]["preferred"])):
            raise UsageError("With labels=0 there is nothing to learn from. Give labels_from=RUN, or use reward=true.")
        selector = instantiate(config["queries"], "queries")
        require_verbs(selector, "queries", "select")
        if labels and isinstance(selector, Disagreement):
            require_ensemble(reward, "queries=disagreement")
        if config["method"]["bonus"]:
            require_ensemble(reward, "method.bonus")
        budget = _budget(config, labels, rollouts.learner.rollout_steps, model.n_envs * lengths[1])
        agent = build_agent(config, rollouts.learner, task, budget.steps, horizons, stack)
        if demos and config["demo"]["clone_updates"]:
            clone(model, demos, config["demo"]["clone_updates"], derive_seed(seed, "cloning"))

        stack.enter_context(claimed(directory, config))
        archive, result = store.open(), getattr(reward, "ensemble", reward)

        def save_models() -> None:
            if isinstance(result, Ensemble) and result.version:
                save_ensemble(result, directory)
            save_model(model, task.signature, directory)

        def final_returns() -> list[float]:
            if not (task.has_reward and config["eval"]["episodes"]):
                return []
            return evaluate(model, task, derive_seed(seed, "eval"), **config["eval"])

        progress, rng = Progress(), np.random.default_rng(derive_seed(seed, "queries"))
        parts = {"agent": agent, "teacher": teacher, "reward": reward, "selector": selector, "rng": rng}
        run = Run(
            directory,
            config,
            rounds(agent, teacher, reward, selector, candidates, store.dataset, archive.record, budget, progress, rng),
            progress,
            {**parts, "play": rollouts.play},
            Meter(
                reward, store.dataset, rollouts.tally.returns if task.has_reward else None, started, rollouts.figures
            ),
            None if baseline else HackingAlarm(reward, budget.steps),
            Display(budget.steps, labels, config["progress"], directory.name if given.cpus else None),
            save_models,
            final_returns,
            {"imported_labels": store.imported, "seed": seed, "device": str(hardware.device), "threads": threads},
            labels,
            outer.enter_context(deferred_signals()),
        )
        run.resume()
        store.catch_up(progress, candidates, rng)
        yield Built(run, model, result)


def _budget(config: Config, labels: int, rollout: int, first_fragments: int) -> Budget:
    """In whole rollouts. A short run keeps most of its steps, and at least a rollout, for learning."""

    def whole(steps: int) -> int:
        return math.ceil(steps / rollout) * rollout

    warmup = whole(max(min(config["warmup_steps"], config["steps"] // 4), first_fragments))
    steps = max(whole(config["steps"]), warmup + rollout)
    round_steps = whole(min(config["round_steps"], max(steps // 4, 1)))
    schedule = Schedule(labels, steps, warmup, **config["schedule"])
    return Budget(steps, warmup, round_steps, schedule, config["max_pending"])
