"""Gathers the facts of a task, from which a new run resolves its settings."""

from typing import Any

from prefrl.agents.sb3.starting import Start
from prefrl.compute.encoders import is_picture
from prefrl.config.defaults import Facts
from prefrl.config.parts import HumanSettings, ModelSettings, TrueRewardSettings
from prefrl.config.sections import FitSettings, TrainSettings
from prefrl.envs.probe import Findings
from prefrl.envs.task import Task
from prefrl.formats.signature import Signature, column_spaces, is_text, observation_bytes
from prefrl.recipes.job import Job

_SMALLEST_PICTURE = 12
_SLOW_STEP_SECONDS = 2e-3


def derive_for_play(job: Job[TrainSettings], task: Task, episodes: Findings, start: Start | None) -> None:
    if not job.plan.is_new:
        return
    settings = dict(iter(job.settings))  # Looking at the draft does not count as using a setting.
    facts = Facts(
        **_of_spaces(task.signature),
        plays=True,
        num_envs=getattr(job.given("agent"), "n_envs", None) or task.num_envs,
        masks=task.has_masks,
        longest=episodes.longest,
        lengths=tuple(episodes.lengths),
        terminates=episodes.terminates,
        fragment_length=episodes.fragment_length,
        reward_size=episodes.reward_size if isinstance(settings["reward"], TrueRewardSettings) else 0.0,
        watched=isinstance(settings["teacher"], HumanSettings | ModelSettings),
        start=start.option if start else None,
        start_target=start.target if start else None,
    )
    job.resolve(facts)
    if episodes.step_seconds > _SLOW_STEP_SECONDS:
        steps = job.settings.steps
        job.notes.append(
            f"A step takes {1e3 * episodes.step_seconds:,.0f} ms, so one process plays these {steps:,} steps in about "
            f"{steps * episodes.step_seconds / 60:,.0f} min. Lower steps=, or share them with env.workers=N."
        )


def derive_for_recordings(job: Job[TrainSettings] | Job[FitSettings], signature: Signature) -> None:
    if job.plan.is_new:
        job.resolve(Facts() if is_text(signature) else Facts(**_of_spaces(signature)))


def _of_spaces(signature: Signature) -> dict[str, Any]:
    parts = column_spaces(signature.observation_space).values()
    return {
        "actions": signature.action_space,
        "observations": signature.observation_space,
        "observation_bytes": observation_bytes(signature.observation_space),
        "pictures": any(is_picture(part, _SMALLEST_PICTURE) for part in parts),
        "game": "game" in signature.preprocessing,
        "dark": bool(signature.preprocessing.get("subtract_background")),
    }
