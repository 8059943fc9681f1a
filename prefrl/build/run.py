"""Puts the parts together."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from prefrl.build.arena import Given
from prefrl.build.candidates import build_candidates
from prefrl.build.control import build_control
from prefrl.build.people import Pacing, build_human, open_page
from prefrl.build.reward import build_reward, require_ensemble
from prefrl.build.store import Store
from prefrl.build.teacher import build_teacher
from prefrl.build.text import build_text
from prefrl.core import RewardModel, Selector
from prefrl.errors import UsageError
from prefrl.hardware import choose_hardware
from prefrl.loop import Budget, Progress, rounds
from prefrl.queries.schedule import Schedule
from prefrl.queries.selectors import Disagreement
from prefrl.randomness import derive_seed
from prefrl.rewards.ensemble import Ensemble
from prefrl.rewards.saved import frozen, save_ensemble
from prefrl.rewards.true import TrueReward
from prefrl.runs.directory import choose_directory, claimed, plays_text, read_summary, task_name
from prefrl.runs.display import Display
from prefrl.runs.hacking import HackingAlarm
from prefrl.runs.logs import require_loggers
from prefrl.runs.metrics import Meter
from prefrl.runs.run import Run
from prefrl.runs.signals import deferred_signals
from prefrl.targets import Config, instantiate, locate, require_verbs
from prefrl.teachers.human.address import Address
from prefrl.teachers.simulated import Simulated


@dataclass(frozen=True)
class Built:
    run: Run
    model: Any
    reward: RewardModel


@contextmanager
def build(config: Config, given: Given | None = None) -> Iterator[Built]:
    """A run that is ready to go, or to go on. Whatever can be refused is refused before its directory is made."""
    started, seed, given = time.monotonic(), config["seed"], given or Given()
    directory = choose_directory(config, task_name(config))
    hardware = choose_hardware(config["device"], config["precision"])
    require_loggers(config)
    kind = locate(config["reward"]["_target_"])
    baseline, learned = kind is TrueReward, kind not in (TrueReward, frozen)

    # A signal takes its course only once the directory is free for the requeued job.
    with ExitStack() as outer, ExitStack() as stack:
        human = build_human(config, learned) if given.teacher is None else None
        if human:
            address = stack.enter_context(closing(Address(directory, human.host, human.port, "teacher.port=N")))
        if plays_text(config):
            arena = build_text(config, given, hardware, stack)
        else:
            arena = build_control(config, given, hardware, human, stack)
        if baseline and not arena.has_reward:
            raise UsageError("reward=true needs a reward, but env.has_reward=false.")
        teacher = build_teacher(config, human or given.teacher, arena.tally.mean_reward)
        simulated = isinstance(teacher, Simulated) and learned and config["labels"] > 0
        if simulated and not arena.has_reward:
            cause = "env.score=my_module.score gives one" if plays_text(config) else "env.has_reward=false"
            raise UsageError(
                f"A simulated teacher needs the true reward, but this task has none ({cause}). Use "
                "teacher=human, give your own with teacher._target_=my_module.prefer, or train on stored labels "
                "with labels=0 labels_from=RUN."
            )
        store = Store(config, directory, arena.signature)
        candidates, demos = build_candidates(
            config, arena.signature, arena.lengths, arena.play, simulated, store.add_demos
        )
        context = arena.lengths[1]
        reward = build_reward(config, arena.signature, hardware, context, arena.centre, given.network, candidates)
        labels = 0 if reward.version else config["labels"]
        if not (labels or store.imported or reward.version or (demos and config["demo"]["preferred"])):
            raise UsageError("With labels=0 there is nothing to learn from. Give labels_from=RUN, or use reward=true.")
        selector = _selector(config, reward, labels)
        budget = _budget(config, labels, arena.rollout_steps, arena.first_steps)
        agent = arena.agent(budget.steps, demos)

        stack.enter_context(claimed(directory, config))
        archive, result = store.open(), getattr(reward, "ensemble", reward)

        def save_models() -> None:
            if isinstance(result, Ensemble) and result.version:
                save_ensemble(result, directory)
            arena.save(directory)

        progress, rng = Progress(), np.random.default_rng(derive_seed(seed, "queries"))
        record = (lambda _: None) if human else archive.record  # People's answers are archived as they arrive.
        parts = {"agent": agent, "teacher": teacher, "reward": reward, "selector": selector, "rng": rng}
        run = Run(
            directory,
            config,
            rounds(agent, teacher, reward, selector, candidates, store.dataset, record, budget, progress, rng),
            progress,
            {**parts, "play": arena.play},
            Meter(reward, store.dataset, arena.tally.returns if arena.has_reward else None, started, arena.figures),
            None if baseline else HackingAlarm(reward, budget.steps),
            Display(budget.steps, labels, config["progress"], directory.name if given.cpus else None),
            save_models,
            arena.evaluate,
            {"imported_labels": store.imported, "seed": seed, "device": str(hardware.device), "threads": arena.threads},
            labels,
            outer.enter_context(deferred_signals()),
        )
        run.resume()
        store.catch_up(progress, candidates, rng)
        if human and arena.illustrator and not read_summary(directory):
            pacing = Pacing(progress, store.dataset, budget, human.lead, run.signals)
            open_page(human, address, archive, arena.illustrator, pacing, run.display, stack)
        yield Built(run, arena.model, result)


def _selector(config: Config, reward: RewardModel, labels: int) -> Selector:
    selector = instantiate(config["queries"], "queries")
    require_verbs(selector, "queries", "select")
    if labels and isinstance(selector, Disagreement):
        require_ensemble(reward, "queries=disagreement")
    if config["method"]["bonus"]:
        require_ensemble(reward, "method.bonus")
    return selector


def _budget(config: Config, labels: int, rollout: int, first_fragments: int) -> Budget:
    """In whole rollouts. A short run keeps most of its steps, and at least a rollout, for learning."""

    def whole(steps: int) -> int:
        return math.ceil(steps / rollout) * rollout

    warmup = whole(max(min(config["warmup_steps"], config["steps"] // 4), first_fragments))
    steps = max(whole(config["steps"]), warmup + rollout)
    round_steps = whole(min(config["round_steps"], max(steps // 4, 1)))
    schedule = Schedule(labels, steps, warmup, **config["schedule"])
    return Budget(steps, warmup, round_steps, schedule, config["max_pending"])
