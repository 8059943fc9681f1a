"""Puts the parts together."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from torch import nn

from prefrl.agents.cloning import clone
from prefrl.agents.models import borrowed
from prefrl.agents.recorder import Recorder
from prefrl.agents.saved import save_model
from prefrl.build.agent import build_agent, build_learner
from prefrl.build.candidates import build_candidates, fragment_lengths
from prefrl.build.reward import build_reward, require_ensemble
from prefrl.build.teacher import build_teacher
from prefrl.core import Comparison, RewardModel
from prefrl.data.archive import ARCHIVE_FILE, Archive
from prefrl.data.dataset import Dataset
from prefrl.data.sources import checked, open_comparisons
from prefrl.envs.task import Task
from prefrl.envs.watch import Watch, require_fixed_horizon
from prefrl.errors import UsageError
from prefrl.hardware import available_cpus, choose_hardware, tuned_for
from prefrl.loop import Budget, rounds
from prefrl.queries.schedule import Schedule
from prefrl.queries.selectors import Disagreement
from prefrl.randomness import derive_seed
from prefrl.rewards.ensemble import Ensemble
from prefrl.rewards.saved import frozen, save_ensemble
from prefrl.rewards.true import TrueReward
from prefrl.runs.directory import choose_directory, claim_directory
from prefrl.runs.display import Display
from prefrl.runs.evaluation import evaluate
from prefrl.runs.hacking import HackingAlarm
from prefrl.runs.metrics import Meter
from prefrl.runs.run import Run
from prefrl.signature import has_image
from prefrl.targets import Config, instantiate, locate, require_verbs
from prefrl.teachers.simulated import Simulated


@dataclass(frozen=True)
class Given:
    """Objects from the Python API, which take the place of what the config describes."""

    model: BaseAlgorithm | None = None
    network: nn.Module | None = None
    teacher: Any = None


@dataclass(frozen=True)
class Built:
    run: Run
    model: BaseAlgorithm
    reward: RewardModel


@contextmanager
def build(config: Config, given: Given = Given()) -> Iterator[Built]:
    """Whatever can be refused is refused before the run directory is made."""
    started, seed = time.monotonic(), config["seed"]
    directory = choose_directory(config["run_dir"], str(config["env"].get("game") or config["env"].get("id") or "run"))
    hardware = choose_hardware(config["device"], config["precision"])
    kind = locate(config["reward"]["_target_"])
    baseline, learned = kind is TrueReward, kind not in (TrueReward, frozen)

    with ExitStack() as stack:
        task = build_task(config)
        threads = stack.enter_context(tuned_for(has_image(task.signature.observation_space), config["threads"]))
        episodes = task.probe(derive_seed(seed, "probe"))
        if baseline and not task.has_reward:
            raise UsageError("reward=true needs a reward, but env.has_reward=false.")
        horizons = None if baseline or task.allow_variable_horizon else episodes
        require_fixed_horizon(horizons or ())
        lengths = fragment_lengths(config["fragment_length"], episodes) if learned else (1, 1)
        num_envs = given.model.n_envs if given.model else task.num_envs
        env = stack.enter_context(closing(Watch(task.make(num_envs, "train"), horizons)))

        teacher = build_teacher(config, given.teacher, env.mean_reward)
        simulated = isinstance(teacher, Simulated) and learned and config["labels"] > 0
        if simulated and not task.has_reward:
            raise UsageError(
                "A simulated teacher needs the true reward, but env.has_reward=false. Give your own with "
                "teacher._target_=my_module.prefer, or train on stored labels with labels=0 labels_from=RUN."
            )
        dataset = Dataset(**config["dataset"])

        def store_unasked(comparisons: Sequence[Comparison]) -> None:
            archive.record(comparisons, imported=True)
            dataset.extend(comparisons)

        candidates, demos = build_candidates(config, task.signature, lengths, num_envs, simulated, store_unasked)
        centre = not task.allow_variable_horizon
        reward = build_reward(config, task.signature, hardware, lengths[1], centre, given.network, candidates)
        labels = 0 if reward.version else config["labels"]
        selector = instantiate(config["queries"], "queries")
        require_verbs(selector, "queries", "select")
        if labels and isinstance(selector, Disagreement):
            require_ensemble(reward, "queries=disagreement")
        if config["method"]["bonus"]:
            require_ensemble(reward, "method.bonus")
        source = open_comparisons(config["labels_from"]) if config["labels_from"] else None
        if source:
            task.signature.require(source.signature, source.path)
            dataset.extend(checked(source))
        if not (labels or len(dataset) or reward.version or (demos and config["demo"]["preferred"])):
            raise UsageError("With labels=0 there is nothing to learn from. Give labels_from=RUN, or use reward=true.")

        recorder = Recorder(env, derive_seed(seed, "env"), task.has_reward)
        if given.model:
            stack.enter_context(borrowed(given.model, recorder))
        learner = build_learner(config, recorder, hardware, given.model)
        model, budget = learner.model, _budget(config, labels, learner.rollout_steps, num_envs * lengths[1])
        agent = build_agent(config, learner, task, budget.steps, horizons, stack)
        if demos and config["demo"]["clone_updates"]:
            clone(model, demos, config["demo"]["clone_updates"], derive_seed(seed, "cloning"))

        claim_directory(directory, config)
        archive = Archive.create(directory / ARCHIVE_FILE, task.signature)
        archive.record(source or (), imported=True)
        result = getattr(reward, "ensemble", reward)

        def save() -> None:
            if isinstance(result, Ensemble) and result.version:
                save_ensemble(result, directory)
            save_model(model, task.signature, directory)

        def final_returns() -> list[float]:
            if not (task.has_reward and config["eval"]["episodes"]):
                return []
            return evaluate(model, task, derive_seed(seed, "eval"), **config["eval"])

        rng = np.random.default_rng(derive_seed(seed, "queries"))
        run = Run(
            directory,
            rounds(agent, teacher, reward, selector, candidates, dataset, archive.record, budget, rng),
            Meter(reward, dataset, env.recent_returns if task.has_reward else None, started),
            None if baseline else HackingAlarm(reward, budget.steps),
            Display(budget.steps, labels, config["progress"]),
            save,
            final_returns,
            {"imported_labels": dataset.added, "seed": seed, "device": str(hardware.device), "threads": threads},
            labels,
            started,
        )
        yield Built(run, model, result)


def build_task(config: Config) -> Task:
    return instantiate(config["env"], "env", threads=config["threads"] or available_cpus())


def _budget(config: Config, labels: int, rollout: int, first_fragments: int) -> Budget:
    """In whole rollouts. A short run keeps most of its steps, and at least a rollout, for learning."""

    def whole(steps: int) -> int:
        return math.ceil(steps / rollout) * rollout

    warmup = whole(max(min(config["warmup_steps"], config["steps"] // 4), first_fragments))
    steps = max(whole(config["steps"]), warmup + rollout)
    round_steps = whole(min(config["round_steps"], max(steps // 4, 1)))
    schedule = Schedule(labels, steps, warmup, **config["schedule"])
    return Budget(steps, warmup, round_steps, schedule, config["max_pending"])
