"""Plans a further stage of a finished run.

A stage is a run of its own, whose steps and labels count from 0. It starts from the agent of its parent stage, and has
that one's answers beside its own. The run's directory always holds the newest stage, and `stages/N` the earlier ones.
"""

import inspect
import uuid
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from prefrl.config.compose import AUTO, Composed, Request, defaults_of, escaped, request_over
from prefrl.config.defaults import Facts, run_defaults
from prefrl.config.keys import GROUPS, assign, differing, leaves, within, without
from prefrl.config.parts import FixedRewardSettings
from prefrl.config.resolving import ROLES, typed_settings
from prefrl.config.secrets import refuse_secrets
from prefrl.config.sections import TrainSettings, command_of
from prefrl.errors import UsageError
from prefrl.runs.directory import Origin, is_moving, read_run, read_summary, run_of, stage_path
from prefrl.runs.inputs import check_inputs
from prefrl.runs.planning import ADJUSTABLE, Plan, given_keys, has_answers, unrebuildable
from prefrl.targets import locate, plain, section_of, target_of

_GROUPS = ("teacher", "feedback", "queries", "reward")
"""The parts that a stage may exchange."""
_ASKING = (
    *("env.instructions", "fragment_length", "schedule", "round_steps", "window", "max_pending", "dataset"),
    *("queries_from", "labels_from", "data", "overflow", "bad_rows", "split", "columns"),
)
"""The further settings that a stage may have of its own."""
_KEPT = {"features", "task_weight"}
"""These keys of a part keep their values when another option takes its place."""
_SPENT = {"labels_from": None, "data": None, "demo.preferred": 0, "demo.clone_updates": 0}
"""What these settings gave a stage is in its answers or its agent, so the next one does not take it again."""


def request_for(run_dir: Path, given: Mapping[str, Any], objects: Mapping[str, Any] | None = None) -> Request:
    """Returns the request to lay `given` over a run's settings. It may name options, and hold Python objects."""
    settings, origin = read_run(run_dir)
    values, overrides = escaped(settings.as_dict()), {key.lstrip("+"): value for key, value in given.items()}
    options = {group: overrides.pop(group) for group in GROUPS if isinstance(overrides.get(group), str)}
    parts = {role: overrides.pop(role) for role in ROLES if not isinstance(overrides.get(role, {}), Mapping)}
    instructions = leaves(overrides).get("env.instructions", leaves(values).get("teacher.instructions"))
    learner = {"learner": "classic"} if origin.choices.get("learner") == "classic" else {}
    derived = {key: x.value for key, x in run_defaults(Facts()).items()} | leaves(values)
    for group, option in options.items():
        if group not in _GROUPS:
            raise _cannot_change(f"{group}={option}", run_dir)
        usual, chosen = (defaults_of({"env": "gym", **learner, **x}).values for x in ({}, {group: option}))
        for key in differing(leaves(usual), beside := leaves(chosen)):  # People and models also set how to wait.
            if not within(key, [group]) and key not in origin.typed:
                assign(values, key, beside[key])
        if origin.choices.get(group) != option or values[group]["_target_"] != chosen[group]["_target_"]:
            values[group] = chosen[group] | {
                key: values[group][key] for key in _KEPT & {*values[group]} & {*chosen[group]}
            }
    for key in derived.keys() & {key for key, value in leaves(values).items() if value == AUTO}:
        assign(values, key, derived[key])
    named = parts.get("teacher", leaves(overrides).get("teacher._target_"))
    if named and "teacher" not in options and plain(named) != values["teacher"]["_target_"]:
        values["teacher"] = {"_target_": None}
    if instructions and "instructions" in values["teacher"]:  # Another teacher gets the same ones.
        values["teacher"]["instructions"] = instructions
    request = request_over(Composed(values, options), command_of(settings), overrides)
    return replace(request, objects={**parts, **(objects or {})}, typed_groups=frozenset(options))


def plan_stage(path: Path, given: Mapping[str, Any], objects: Mapping[str, Any] | None = None) -> Plan[TrainSettings]:
    """Returns the plan of a new stage after the one in `path`, or of the stopped stage that `given` describes."""
    settings, directory = read_run(path)[0], run_of(path)
    if not isinstance(settings, TrainSettings):
        raise UsageError(f"{path} has a reward model but no agent to teach. Train one with labels_from={path}.")
    if isinstance(settings.reward, FixedRewardSettings):
        raise UsageError(
            f"The run in {path} was given its reward, and has no answers to build on. To teach its agent, start a new "
            f"run with agent.init={path}."
        )
    present, newest = read_run(directory)

    def after(parent: Path) -> Plan[TrainSettings]:
        return _new(directory, parent, request_for(parent, given, objects))

    if read_summary(directory) and not is_moving(directory, newest):
        return after(path)
    if newest.parent is None:
        raise UsageError(f"The run in {directory} has not finished. First go on with it: prefrl resume {directory}")

    # The newest stage was stopped. It goes on, unless the user now asks for another.
    parent = stage_path(directory, newest.parent)
    if path != directory and (path.resolve() != parent.resolve() or _changes(present, after(path).settings, _GROUPS)):
        return after(path)
    request = request_for(directory, given, objects)
    settings = _settings(request, directory)
    if not (changed := _changes(present, settings, present.as_dict())):
        origin = replace(newest, objects=unreachable(newest, present))
        return Plan(settings, directory, origin, request, given_keys(request))
    if is_moving(directory, newest):
        raise UsageError(f"Stage {newest.stage} of {directory} has begun. Go on with it: prefrl resume {directory}")
    if path == directory and has_answers(directory):
        raise UsageError(
            f"Stage {newest.stage} of {directory} has not finished, and has answers that were given with another "
            f"{changed[0]}. Go on with it by `prefrl resume {directory}`, or set it aside and start again from its "
            f"parent by `prefrl teach {parent} ...`."
        )
    return after(parent)


def _new(directory: Path, parent: Path, request: Request) -> Plan[TrainSettings]:
    (before, origin), newest, summary = read_run(parent), read_run(directory)[1], read_summary(parent)
    if not summary:
        raise UsageError(f"The stage in {parent} was set aside before it had finished, so none can follow it.")
    if issubclass(section_of(target_of(request.values["reward"], "reward")) or object, FixedRewardSettings):
        raise UsageError("A stage learns its reward from answers. Leave reward= out, or name a network such as mlp.")
    spent = {key: value for key, value in _SPENT.items() if key in leaves(before.as_dict())}
    request = replace(request, overrides={**spent, "labels": _last_budget(parent), **request.overrides})
    settings = _settings(request, directory)
    free = (*_GROUPS, *_ASKING, *(key for key in spent if not request.typed(key)))
    for key in _changes(before, settings, before.as_dict()):
        if key == "reward.task_weight" or not within(key, free):
            raise _cannot_change(key, parent)

    typed = {*request.typed_groups, *request.typed_keys, *(f"{role}._target_" for role in request.objects)}
    replaced = {key.partition(".")[0] for key in typed if key in GROUPS or key.endswith("._target_")} & {*_GROUPS}
    kept = [key for key in unreachable(origin, before) if not within(key, replaced)]
    origin = replace(
        origin,
        choices={**origin.choices, **request.choices},
        inputs=check_inputs(settings, parent, without(origin.inputs, [*typed, *spent])),
        objects=sorted({*kept, *unrebuildable(request)}),
        working_dir=newest.working_dir,
        id=uuid.uuid4().hex,
        typed=sorted({*(key for key in origin.typed if not within(key, replaced)), *typed}),
        stage=newest.stage + 1,
        parent=origin.stage,
        earlier_steps=origin.earlier_steps + summary["steps"],
    )
    return Plan(settings, directory, origin, request, given_keys(request), draft=leaves(plain(settings)), parent=parent)


def _last_budget(stage: Path) -> int:
    """A stage that only trained further does not keep the later ones from asking."""
    settings, origin = read_run(stage)
    labels: int = settings.as_dict()["labels"]
    return labels if labels or origin.parent is None else _last_budget(stage_path(run_of(stage), origin.parent))


def _settings(request: Request, directory: Path) -> Any:
    if request.typed("run_dir"):
        raise UsageError(f"A stage stays in the directory of its run. To leave {directory} as it is, teach a copy.")
    refuse_secrets({key: plain(value) for key, value in leaves(request.values).items() if request.typed(key)})
    return typed_settings({**request.values, "run_dir": str(directory)}, request)


def _changes(first: Any, second: Any, among: Collection[str]) -> list[str]:
    """Returns the keys `among` these whose values differ, other than those that a run may change as it goes on."""
    keys = differing(leaves(plain(first)), leaves(plain(second)))
    return [key for key in keys if within(key, among) and not within(key, ADJUSTABLE)]


def unreachable(origin: Origin, settings: Any) -> list[str]:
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
