"""What a recipe is given, and the facts from which a new run resolves its settings."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic

from prefrl.agents.sb3.starting import Start
from prefrl.compute.encoders import is_picture
from prefrl.compute.hardware import Hardware, choose_hardware, tuned_for
from prefrl.compute.randomness import derive_seed
from prefrl.config.defaults import Facts
from prefrl.config.keys import within
from prefrl.config.parts import FixedRewardSettings, HumanSettings, ModelSettings
from prefrl.config.sections import FitSettings, TrainSettings
from prefrl.envs.camera import fps_of
from prefrl.envs.probe import Findings
from prefrl.envs.task import Task
from prefrl.errors import UsageError
from prefrl.feedback.kinds import Kind, Pairs, build_kind
from prefrl.formats.signature import Signature, column_spaces, frames_in, is_text, observation_bytes
from prefrl.runs.planning import Plan, Settings

logger = logging.getLogger(__name__)

_SMALLEST_PICTURE = 12
_SLOW_STEP_SECONDS = 2e-3
_ANNOUNCED = ("agent", "agent._target_", "steps", "fragment_length", "agent.gamma")
"""The derived settings that a run prints when it starts."""


class DryRun(Exception):
    """Ends a recipe once its settings are resolved. Its message is those settings as YAML."""


@dataclass
class Job(Generic[Settings]):
    plan: Plan[Settings]
    hardware: Hardware
    stack: ExitStack
    """It closes whatever the recipe opens, once the run has ended."""
    cpus: int | None
    """This job's share of the machine, where several run at once."""
    notes: list[str] = field(default_factory=list)
    """What the run says of its derived settings when it starts."""

    @property
    def settings(self) -> Settings:
        return self.plan.settings

    @property
    def learns(self) -> bool:
        """Whether the reward is learned in this run."""
        return not isinstance(self.settings.reward, FixedRewardSettings)

    @cached_property
    def kind(self) -> Kind:
        """The kind of answer that the run asks for."""
        return build_kind(self.settings.feedback, self.given("feedback")) if self.learns else Pairs()

    def resolve(self, facts: Facts) -> None:
        """Replaces the draft of a new run's settings by those that follow from its task."""
        self.plan, resolved = self.plan.with_facts(facts)
        if self.plan.request.dry_run:
            raise DryRun(resolved.as_yaml())
        announced = {key: resolved.derived[key] for key in _ANNOUNCED if facts.plays and key in resolved.derived}
        self.notes += [f"{key}={value}: {reason}" for key, (value, reason) in announced.items()]

    def warn_of_idle_kind(self, stored: set[str]) -> None:
        """Is called where nothing is asked, with the kinds of the stored labels."""
        if any(within(key, ["feedback"]) for key in self.plan.given) and self.kind.name not in stored:
            names = " and ".join(sorted(stored))
            logger.warning("feedback=%s has no effect: stored labels keep their kind, here %s.", self.kind.name, names)

    def given(self, role: str) -> Any:
        """Returns the object that a Python caller gave for this role, if any."""
        return self.plan.request.objects.get(role)

    def seed(self, component: str) -> int:
        return derive_seed(self.settings.seed, component)

    def settle(self, heavy: bool) -> None:
        """Sets torch's threads and the device for the rest of the run. Images and text are `heavy`.

        Small dense networks wait for a GPU longer than they compute on a CPU, so `device=auto` keeps them there.
        """
        if not heavy and self.settings.precision == "bfloat16":
            logger.warning("precision has no effect: that needs image layers or a language model.")
        if not heavy and self.settings.device == "auto" and self.hardware.device.type == "cuda":
            self.hardware = choose_hardware("cpu", "auto" if self.hardware.bfloat16 else "float32")
        self.stack.enter_context(tuned_for(heavy, self.settings.threads, self.cpus))


def rule_out(reason: str, settings: Mapping[str, object]) -> None:
    """Refuses the first of these settings that is turned on."""
    for name in filter(settings.get, settings):
        raise UsageError(f"{reason}, which rules out {name}.")


def derive_for_play(job: Job[TrainSettings], task: Task, episodes: Findings, start: Start | None) -> None:
    """Resolves a new run's settings from its task, and from the `episodes` of random play."""
    if not job.plan.is_new:
        return
    settings = dict(iter(job.settings))  # Looking at the draft does not count as using a setting.
    fps = 0.0
    if isinstance(settings["teacher"], HumanSettings | ModelSettings):
        with closing(task.make_one()) as env:
            fps = fps_of(env)
    facts = Facts(
        **_of_spaces(task.signature),
        plays=True,
        num_envs=getattr(job.given("agent"), "n_envs", None) or task.num_envs,
        masks=task.has_masks,
        longest=episodes.longest,
        lengths=tuple(episodes.lengths),
        terminates=episodes.terminates,
        fragment_length=episodes.fragment_length,
        fps=fps,
        start=start.option if start else None,
        start_target=start.target if start else None,
        start_memory=frames_in(start.signature.observation_space, task.signature.observation_space) if start else 1,
        clones=bool(settings["demos"] and dict(iter(settings["demo"]))["clone_updates"]),
    )
    job.resolve(facts)
    if episodes.step_seconds > _SLOW_STEP_SECONDS:
        steps = job.settings.steps
        job.notes.append(
            f"A step takes {1e3 * episodes.step_seconds:,.0f} ms, so one process plays these {steps:,} steps in about "
            f"{steps * episodes.step_seconds / 60:,.0f} min. Lower steps=, or share them with env.workers=N."
        )


def derive_for_recordings(job: Job[TrainSettings] | Job[FitSettings], signature: Signature) -> None:
    """Resolves the settings of a new run that plays nothing, from the spaces of its data."""
    if job.plan.is_new:
        job.resolve(Facts() if is_text(signature) else Facts(**_of_spaces(signature)))


def _of_spaces(signature: Signature) -> dict[str, Any]:
    pictures = [x for x in column_spaces(signature.observation_space).values() if is_picture(x, _SMALLEST_PICTURE)]
    return {
        "actions": signature.action_space,
        "observations": signature.observation_space,
        "observation_bytes": observation_bytes(signature.observation_space),
        "picture_side": max((max(x.shape[-2:]) for x in pictures if x.shape), default=0),
        "game": "game" in signature.preprocessing,
        "dark": bool(signature.preprocessing.get("subtract_background")),
    }
