"""Chooses the recipe for a plan, and carries it out."""

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from typing import Any

import torch
import yaml

from prefrl.compute.hardware import choose_hardware
from prefrl.config.defaults import Facts
from prefrl.config.fields import noting_reads, warn_of_unused
from prefrl.config.sections import FitSettings, OfflineSettings, TrainSettings
from prefrl.recipes import fit, offline, online, text
from prefrl.recipes.job import DryRun, Job
from prefrl.recipes.method import task_weight
from prefrl.runs.callbacks import build_callbacks
from prefrl.runs.display import Display
from prefrl.runs.logs import wandb_options
from prefrl.runs.opening import open_run
from prefrl.runs.parts import Parts
from prefrl.runs.planning import Plan, require_objects
from prefrl.runs.provenance import forget_peak
from prefrl.runs.run import Surroundings
from prefrl.runs.signals import Signals
from prefrl.targets import plain


def build_parts(job: Job[Any]) -> Parts:
    """Whatever can be refused is refused here, before anything is written."""
    require_objects(job.plan)
    settings = job.settings
    recipe: Any = offline if isinstance(settings, OfflineSettings) else text if settings.plays_text else online
    if recipe is text and job.plan.is_new:  # The other recipes first probe their task.
        job.resolve(Facts())
    return recipe.build(job)


def dry_run(plan: Plan[Any]) -> str:
    """Returns the settings that the run would get, as YAML with their reasons. The recipe stops before it writes."""
    settings = plan.settings
    if not plan.is_new:
        stored = yaml.safe_dump(plain(settings), sort_keys=False, allow_unicode=True)
        return f"# {plan.directory} holds this run already, and derives nothing again.\n{stored}"
    try:
        with ExitStack() as stack, redirect_stdout(sys.stderr):
            if isinstance(settings, FitSettings):
                fit.fit(plan)
            else:
                build_parts(Job(plan, choose_hardware(settings.device, settings.precision), stack, None))
    except DryRun as resolved:
        return str(resolved)
    raise AssertionError("Every recipe resolves the settings of a new run.")


def train(
    plan: Plan[TrainSettings], cpus: int | None = None, on_round: Callable[[dict[str, Any]], object] | None = None
) -> tuple[dict[str, Any], Parts]:
    """Returns the summary and the trained parts. `cpus` is this job's share of the machine, if several run at once."""
    settings, started = plan.settings, time.monotonic()
    forget_peak()
    hardware = choose_hardware(settings.device, settings.precision)
    # A signal takes its course only once the directory is free for the requeued job.
    with ExitStack() as outer, ExitStack() as stack:
        with noting_reads() as reads:
            job, name = Job(plan, hardware, stack, cpus), plan.directory.name if cpus else None
            parts = build_parts(job)
            plan, settings = job.plan, job.settings  # They now have what follows from the task.
            around = Surroundings(
                display=Display(parts.budget.steps, parts.budget.labels, settings.progress, name),
                signals=Signals(settings.checkpoint.grace_seconds),
                callbacks=build_callbacks([*settings.callbacks, *plan.request.objects.get("callbacks", ())]),
                wandb=wandb_options(settings.wandb),
                started=started,
                facts={"seed": settings.seed, "device": str(job.hardware.device), "threads": torch.get_num_threads()}
                | {"task_weight": task_weight(job)},
            )
            outer.enter_context(around.signals.deferred())
            run = open_run(plan, parts, around, stack)
        warn_of_unused(settings, plan.given, reads)
        for note in job.notes if settings.progress else ():
            around.display.say(note)
        return run.execute(on_round), parts
