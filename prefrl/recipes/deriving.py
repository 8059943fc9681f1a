"""Gathers the facts of a task, and gives a new run the defaults that follow from them."""

from typing import Any

from prefrl.agents.sb3.starting import Start
from prefrl.compute.encoders import is_picture
from prefrl.compute.hardware import available_cpus
from prefrl.config.defaults import Facts, derive
from prefrl.config.sections import FitSettings, TrainSettings
from prefrl.envs.probe import Findings
from prefrl.envs.task import Task
from prefrl.formats.signature import Signature, column_spaces, observation_bytes
from prefrl.recipes.job import Job
from prefrl.recipes.labelling import is_baseline

_SMALLEST_PICTURE = 12
_REWARD_SIZE = 0.1
"""The root mean square that the true reward of random play is brought to. It grows as the agent learns."""


def derive_for_play(job: Job[TrainSettings], task: Task, episodes: Findings, start: Start | None) -> None:
    request, settings = job.plan.request, job.settings.as_dict()
    if not request.open_keys:
        return
    num_envs = 1 if job.given("agent") is not None else task.num_envs  # A model from Python brings its own number.
    facts = Facts(
        **_of_spaces(task.signature),
        longest=episodes.longest,
        terminates=episodes.terminates,
        fragment_length=episodes.fragment_length,
        step_seconds=episodes.step_seconds,
        started=start is not None,
        masks=task.has_masks,
        num_envs=num_envs,
        cpus=min(settings["threads"] or job.cpus or available_cpus(), num_envs),
    )
    options = dict(request.choices)
    if job.given("agent") is not None or request.typed("agent._target_"):
        options["agent"] = "custom" if options["agent"] != "ppo" or job.given("agent") is not None else "ppo"
    elif "agent" in request.open_keys and not settings["rollouts"].get("workers"):
        del options["agent"]
        options |= {"agent": start.option or "ppo"} if start else {}
    own = derive(facts, options, None if "steps" in request.open_keys else settings["steps"])
    if is_baseline(job) and episodes.reward_size:  # A learned reward has a fixed size too.
        own.values["reward.gain"] = float(f"{_REWARD_SIZE / episodes.reward_size:.2g}")
    job.plan = job.plan.with_derived(own)


def derive_for_recordings(job: Job[TrainSettings] | Job[FitSettings], signature: Signature) -> None:
    if (request := job.plan.request).open_keys and (facts := Facts(**_of_spaces(signature))).game:
        job.plan = job.plan.with_derived(derive(facts, request.choices, None, plays=False))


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
