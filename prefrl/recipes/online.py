"""The recipe of `prefrl train`: an agent plays, a teacher answers, and the reward model and the agent learn."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from prefrl.compute.hardware import choose_hardware
from prefrl.compute.randomness import derive_seed
from prefrl.config.sections import TrainSettings
from prefrl.core import RewardModel
from prefrl.errors import UsageError
from prefrl.loop import Budget, Progress, exchange, rounds
from prefrl.queries.schedule import Schedule
from prefrl.queries.selectors import DoubtingSelector
from prefrl.recipes.candidates import build_candidates
from prefrl.recipes.control import ControlSetup
from prefrl.recipes.inheritance import without_inherited
from prefrl.recipes.parts import build_callbacks, build_selector, build_teacher
from prefrl.recipes.reward import build_reward
from prefrl.recipes.setup import TaskSetup
from prefrl.recipes.store import Store
from prefrl.recipes.teaching import Teaching
from prefrl.recipes.text import TextSetup
from prefrl.recipes.unused import warn_of_unused_in_training
from prefrl.rewards.context import RewardContext
from prefrl.rewards.roles import Baseline, Saveable, SemiSupervised
from prefrl.runs.directory import CONFIG_FILE, claimed, retire_summary, write_config
from prefrl.runs.display import Display
from prefrl.runs.eviction import EvictionAlarm
from prefrl.runs.failing import FailureAlarm
from prefrl.runs.hacking import HackingAlarm
from prefrl.runs.logs import require_loggers
from prefrl.runs.metrics import Meter
from prefrl.runs.planning import Plan, require_objects
from prefrl.runs.provenance import forget_peak
from prefrl.runs.run import Alarm, Learning, Observers, Run
from prefrl.runs.signals import Signals

logger = logging.getLogger(__name__)


@contextmanager
def assemble(
    plan: Plan[TrainSettings], cpus: int | None = None, make_setup: Callable[..., TaskSetup] | None = None
) -> Iterator[Run]:
    """Yields a run that is ready to start or to go on. Whatever can be refused is refused before anything is written.

    `cpus` is this job's share of the machine, where several run at once. `make_setup` replaces the task that is played.
    """
    started = time.monotonic()
    forget_peak()
    require_objects(plan)
    plan = without_inherited(plan)
    settings, objects, signals = plan.settings, plan.request.objects, Signals(plan.settings.checkpoint.grace_seconds)
    hardware = choose_hardware(settings.device, settings.precision)
    require_loggers(settings.wandb)

    # A signal takes its course only once the directory is free for the requeued job.
    with ExitStack() as outer, ExitStack() as stack:
        setup: TaskSetup = (make_setup or (TextSetup if settings.plays_text else ControlSetup))(
            settings, hardware, stack, given=objects.get("agent"), cpus=cpus
        )
        context = RewardContext(
            signature=setup.signature,
            hardware=hardware,
            seed=derive_seed(settings.seed, "reward"),
            context=setup.lengths[1],
            centre=setup.centre,
            method=settings.method,
            labels_at_once=not setup.plays,
            module=objects.get("reward"),
        )
        reward = build_reward(settings.reward, context, settings.env.as_dict())
        learns, baseline = not reward.version, isinstance(reward, Baseline) and reward.reads_true_reward
        given = build_teacher(settings, objects.get("teacher"), lambda: setup.scoreboard.mean_reward())
        teacher = Teaching(given, settings, signals, learns=learns)
        labels, simulated = teacher.labels, teacher.simulated
        teacher.prepare(plan.directory, stack, finished=bool(plan.summary))
        if baseline or simulated:
            setup.require_reward()
        setup.start(asks=learns, fixed_horizon=not baseline, filming=teacher.filming)

        store = Store(settings, plan.directory, setup)
        candidates, demos = build_candidates(settings, setup, stack, simulated=simulated, store=store.add_demos)
        if learns and not (labels or store.imported or (demos and settings.demo.preferred)):
            raise UsageError("With labels=0 there is nothing to learn from. Give labels_from=RUN, or use reward=true.")
        if isinstance(reward, SemiSupervised):
            reward.draw_from(candidates)
        selector = build_selector(settings, reward, asks=labels > 0, is_module="reward" in objects)
        budget, progress = _budget(settings, labels, setup), Progress()
        agent, rng = (
            setup.agent(budget.steps, demos, reward),
            np.random.default_rng(derive_seed(settings.seed, "queries")),
        )
        warn_of_unused_in_training(plan, setup, reward)

        display = Display(budget.steps, labels, settings.progress, plan.directory.name if cpus else None)
        parts = {"agent": agent, "selector": selector, "rng": rng, "play": setup.play}
        parts |= teacher.join(store, progress, budget, display.say)
        asking = teacher, reward, teacher.choosing(selector), candidates, store.dataset, teacher.record
        alarms: dict[str, Alarm] = {} if baseline or not setup.plays else {"alarm": HackingAlarm(reward, budget.steps)}
        returns = setup.scoreboard.returns if setup.has_reward else None
        meter = Meter(reward, store.dataset, returns, started, setup.figures)
        failure = FailureAlarm(meter, isinstance(selector, DoubtingSelector) and selector.seeks_doubt)
        run = Run(
            directory=plan.directory,
            settings=settings,
            learning=Learning(
                rounds=rounds(agent, *asking, budget, progress, rng),
                exchange=lambda most: exchange(*asking, replace(budget, max_pending=most), progress, rng),
                slow_teacher=teacher.is_slow,
                dismiss=teacher.dismiss,
                budget=budget,
                progress=progress,
                dataset=store.dataset,
                reward=reward,
                save_reward=partial(_save_reward, reward),
                parts=parts,
            ),
            outcome=setup,
            observers=Observers(
                meter=meter,
                alarms={**alarms, "failure": failure, "eviction": EvictionAlarm(store.dataset, progress)},
                callbacks=build_callbacks(settings, objects.get("callbacks", ())),
                display=display,
                summaries=[teacher.summary],
            ),
            signals=signals,
            facts={
                "imported_labels": store.imported,
                "seed": settings.seed,
                "device": str(hardware.device),
                "threads": setup.threads,
            },
        )
        if not plan.summary:
            stack.enter_context(claimed(plan.directory))
            _open(run, plan, store, teacher)
            store.catch_up(progress, candidates, rng)
            outer.enter_context(signals.deferred())
            teacher.open(setup.camera)
        yield run


def train(plan: Plan[TrainSettings], cpus: int | None = None) -> dict[str, Any]:
    """Carries out the plan, and returns the summary."""
    with assemble(plan, cpus) as run:
        return run.execute()


def _open(run: Run, plan: Plan[TrainSettings], store: Store, teacher: Teaching) -> None:
    """Loads what the directory holds, and only then records the settings with which the run goes on."""
    directory, progress, budget = plan.directory, run.learning.progress, run.learning.budget
    if not (directory / CONFIG_FILE).exists():
        write_config(directory, plan.settings, plan.origin)
    if checkpoint := run.checkpoints.load():
        run.restore(checkpoint)
    store.open(progress, teacher.is_slow, teacher.labels * teacher.repeats)
    if progress.steps > budget.steps + budget.round_steps:
        logger.warning("The run has played %d steps, more than steps=%d. It ends there.", progress.steps, budget.steps)
    write_config(directory, plan.settings, plan.origin)
    retire_summary(directory)


def _save_reward(reward: RewardModel, directory: Path) -> None:
    if isinstance(reward, Saveable) and reward.version:
        reward.save(directory)


def _budget(settings: TrainSettings, labels: int, setup: TaskSetup) -> Budget:
    """Rounds to whole rollouts. A short run keeps most of its steps, and at least a rollout, for learning."""

    def whole(steps: int) -> int:
        return math.ceil(steps / setup.rollout_steps) * setup.rollout_steps

    warmup = whole(max(min(settings.warmup_steps, settings.steps // 4), setup.first_steps))
    steps = max(whole(settings.steps), warmup + setup.rollout_steps)
    round_steps = whole(min(settings.round_steps, max(steps // 4, 1)))
    schedule = Schedule(labels, steps, warmup, **settings.schedule.as_dict())
    return Budget(steps, warmup, round_steps, schedule, settings.max_pending)
