"""What a recipe is given."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic

from prefrl.compute.hardware import Hardware, choose_hardware, tuned_for
from prefrl.compute.randomness import derive_seed
from prefrl.config.defaults import Facts
from prefrl.config.keys import within
from prefrl.config.parts import FixedRewardSettings
from prefrl.errors import UsageError
from prefrl.feedback.kinds import Kind, Pairs, build_kind
from prefrl.runs.planning import Plan, Settings

logger = logging.getLogger(__name__)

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
        if not heavy and self.settings.device == "auto" and self.hardware.device.type == "cuda":
            self.hardware = choose_hardware("cpu", "auto" if self.hardware.bfloat16 else "float32")
        self.stack.enter_context(tuned_for(heavy, self.settings.threads, self.cpus))


def rule_out(reason: str, settings: Mapping[str, object]) -> None:
    """Refuses the first of these settings that is turned on."""
    for name in filter(settings.get, settings):
        raise UsageError(f"{reason}, which rules out {name}.")
