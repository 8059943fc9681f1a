"""Plans a further stage of a finished run.

A stage is a run of its own, whose steps and labels count from 0. It starts from the agent of its parent stage, and has
that one's answers beside its own. The run's directory always holds the newest stage, and `stages/N` the earlier ones.
"""

import inspect
import os
import uuid
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from prefrl.config.compose import Composed, Request, defaults_of, escaped, request_over
from prefrl.config.keys import GROUPS, assign, differing, leaves, within
from prefrl.config.parts import FixedRewardSettings
from prefrl.config.resolving import ROLES, typed_settings
from prefrl.config.secrets import refuse_secrets
from prefrl.config.sections import TrainSettings, command_of
from prefrl.errors import UsageError
from prefrl.runs.directory import CONFIG_FILE, STAGES_FOLDER, Origin, is_moving, read_run, read_summary, stage_path
from prefrl.runs.inputs import fingerprints
from prefrl.runs.planning import ADJUSTABLE, Plan, given_keys, has_answers, unrebuildable
from prefrl.targets import locate, plain

_GROUPS = ("teacher", "feedback", "queries", "reward")
"""The parts that a stage may exchange."""
_ASKING = (
    *("env.instructions", "labels_from", "fragment_length", "schedule", "round_steps", "window", "max_pending"),
    *("dataset", "overflow", "bad_rows", "split", "columns"),
)
"""The further settings that a stage may have of its own."""
_SPENT = {"labels_from": None, "data": None, "demo.preferred": 0, "demo.clone_updates": 0}
"""What these settings gave a stage is in its answers or its agent, so the next one does not take it again."""


def request_for(run_dir: Path, given: Mapping[str, Any], spent: bool = False) -> Request:
    """Returns the request to lay `given` over a run's settings. It has values, options of groups, and Python objects.

    With `spent`, the request is for the stage that follows this one.
    """
    settings, origin = read_run(run_dir)
    values, overrides = escaped(settings.as_dict()), {key.lstrip("+"): value for key, value in given.items()}
    for key in leaves(values).keys() & _SPENT.keys() if spent else ():
        assign(values, key, _SPENT[key])
    options = {group: overrides.pop(group) for group in GROUPS if isinstance(overrides.get(group), str)}
    objects = {role: overrides.pop(role) for role in ROLES if not isinstance(overrides.get(role, {}), Mapping)}
    instructions = leaves(values).get("teacher.instructions")
    for group, option in options.items():
        if group not in _GROUPS:
            raise _cannot_change(f"{group}={option}", run_dir)
        usual, chosen = (defaults_of({"env": "gym", **x}).values for x in ({}, {group: option}))
        for key in differing(leaves(usual), beside := leaves(chosen)):  # People and models also set how to wait.
            if not within(key, [group]) and key not in origin.typed:
                assign(values, key, beside[key])
        values[group] = chosen[group]
    if "teacher" in objects:
        values["teacher"] = {"_target_": None}
    if "instructions" in values.get("teacher", ()):  # They stay for another teacher, unless new ones are given.
        instructions = leaves(overrides).get("env.instructions", instructions)
        values["teacher"] |= {"instructions": instructions} if instructions else {}
    request = request_over(Composed(values, options), command_of(settings), overrides)
    return replace(request, objects=objects, typed_groups=frozenset(options))


def plan_stage(path: Path, given: Mapping[str, Any]) -> Plan[TrainSettings]:
    """Returns the plan of a new stage after the one in `path`, or of the stopped one that the request describes."""
    if "run_dir" in given:
        raise UsageError(f"A stage stays in the directory of its run. To keep {path} as it is, teach a copy of it.")
    read_run(path)
    is_kept = (whole := path.resolve()).parent.name == STAGES_FOLDER and (whole.parents[1] / CONFIG_FILE).is_file()
    directory = Path(os.path.relpath(whole.parents[1]) if not path.is_absolute() else whole.parents[1])
    directory = directory if is_kept else path
    present, newest = read_run(directory)
    if not isinstance(present, TrainSettings):
        raise UsageError(f"{path} has a reward model but no agent to teach. Train one with labels_from={path}.")
    if isinstance(present.reward, FixedRewardSettings):
        raise UsageError(
            f"The run in {path} was given its reward, and has no answers to build on. To teach its agent, start a new "
            f"run with agent.init={path}."
        )
    is_moved = not is_moving(directory, newest)
    if is_moved and read_summary(directory):
        return _new(directory, path, newest.stage + 1, given)
    if newest.parent is None:
        raise UsageError(f"The run in {directory} has not finished. First go on with it: prefrl resume {directory}")

    parent = stage_path(directory, newest.parent)
    if is_kept:
        changed = _other_question(present, _new(directory, path, newest.stage + 1, given).settings)
        is_same = whole == parent.resolve()
    else:
        changed, is_same = [], True
    request = request_for(directory, given) if is_same and not changed else None
    if request:
        settings = _settings(request, directory)
        changed = [key for key in _differences(present, settings) if not within(key, ADJUSTABLE)]
        if not changed:
            origin = replace(newest, objects=_unreachable(newest, present))
            return Plan(settings, directory, origin, request, given_keys(request))
    if not is_kept and not is_moved:
        raise UsageError(f"Stage {newest.stage} of {directory} has begun. Go on with it: prefrl resume {directory}")
    if not is_kept and has_answers(directory):
        raise UsageError(
            f"Stage {newest.stage} of {directory} has not finished, and has answers that were given under another "
            f"{changed[0]}. Go on with it by `prefrl resume {directory}`, or set it aside and start again from its "
            f"parent by `prefrl teach {parent} ...`."
        )
    return _new(directory, path if is_kept else parent, newest.stage + 1, given)


def _new(directory: Path, parent: Path, number: int, given: Mapping[str, Any]) -> Plan[TrainSettings]:
    (before, origin), summary = read_run(parent), read_summary(parent)
    if not summary:
        raise UsageError(f"The stage in {parent} was set aside before it had finished, so none can follow it.")
    request = request_for(parent, given, spent=True)
    settings = _settings(request, directory)
    free = (*_GROUPS, *_ASKING, *_SPENT, *ADJUSTABLE)
    for key in _differences(before, settings):
        if not within(key, free) or key == "reward.task_weight" or (key in _SPENT and request.typed(key) and "." in key):
            raise _cannot_change(key, parent)
    if isinstance(settings.reward, FixedRewardSettings):
        raise UsageError("A stage learns its reward from answers. Leave reward= out, or name a network such as mlp.")

    typed = {*request.typed_groups, *request.typed_keys, *(f"{role}._target_" for role in request.objects)}
    replaced = {key.partition(".")[0] for key in typed if key in GROUPS or key.endswith("._target_")} & {*_GROUPS}
    kept = [key for key in _unreachable(origin, before) if not within(key, replaced)]
    origin = replace(
        origin,
        choices={**origin.choices, **request.choices},
        inputs=fingerprints(settings),
        objects=sorted({*kept, *unrebuildable(request)}),
        working_dir=read_run(directory)[1].working_dir,
        id=uuid.uuid4().hex,
        typed=sorted({*(key for key in origin.typed if not within(key, replaced)), *typed}),
        stage=number,
        parent=origin.stage,
        earlier_steps=origin.earlier_steps + summary["steps"],
    )
    return Plan(settings, directory, origin, request, given_keys(request), draft=leaves(plain(settings)), parent=parent)


def _settings(request: Request, directory: Path) -> Any:
    refuse_secrets({key: plain(value) for key, value in leaves(request.values).items() if request.typed(key)})
    return typed_settings({**request.values, "run_dir": str(directory)}, request)


def _differences(first: Any, second: Any) -> list[str]:
    return differing(leaves(plain(first)), leaves(plain(second)))


def _other_question(first: TrainSettings, second: TrainSettings) -> list[str]:
    """Returns the keys by which two stages would ask another teacher, or ask for something else."""
    return [key for key in _differences(first, second) if within(key, _GROUPS) and not within(key, ADJUSTABLE)]


def _unreachable(origin: Origin, settings: Any) -> list[str]:
    """Returns the keys of the run's Python objects, less the functions and tasks that the calling script defines."""
    values = leaves(plain(settings))

    def is_here(key: str) -> bool:
        try:
            path = str(values.get(key) or values.get(f"{key}._target_"))
            return path.startswith("__main__.") and (inspect.isfunction(locate(path)) or key == "env.factory")
        except UsageError:
            return False

    return [key for key in origin.objects if not is_here(key)]


def _cannot_change(key: str, run_dir: Path) -> UsageError:
    return UsageError(
        f"A stage goes on with the task and the agent of its run, so it cannot take another {key}. A new run can start "
        f"from this one, with agent.init={run_dir} labels_from={run_dir}."
    )
