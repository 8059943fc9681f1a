"""Decides what a request means for its directory: a new run, one that goes on, or one that has finished.

A run is defined by its own `config.yaml`. When it is resumed, only what the user types now is laid over that file.
"""

import inspect
import logging
import os
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, NoReturn, TypeVar

from prefrl.config.compose import AUTO, Request
from prefrl.config.defaults import Facts, run_defaults
from prefrl.config.keys import assign, differing, leaves, within, without
from prefrl.config.parts import HumanSettings, ModelSettings
from prefrl.config.resolving import ROLES, Resolved, as_stored, draft, resolve, typed_settings
from prefrl.config.secrets import refuse_secrets, without_secrets
from prefrl.config.sections import RunSettings, command_of
from prefrl.errors import UsageError
from prefrl.feedback.answers import read_replies
from prefrl.feedback.archive import ARCHIVE_FILE, Archive
from prefrl.runs.directory import (
    CONFIG_FILE,
    Origin,
    choose_directory,
    is_moving,
    read_run,
    read_summary,
    stage_path,
    task_name,
)
from prefrl.runs.inputs import check_inputs, fingerprints
from prefrl.targets import plain

logger = logging.getLogger(__name__)

Settings = TypeVar("Settings", bound=RunSettings, covariant=True)

INCIDENTAL = (
    *("run_dir", "device", "precision", "threads", "progress", "checkpoint", "rollouts.address", "wait_seconds"),
    "env.workers",
    *(f"teacher.{x}" for x in ("lead", "overlap", "repeat", "lease_seconds", "host", "port")),
    *(f"teacher.{x}" for x in ("replay", "cameras", "concurrency", "base_url", "timeout_seconds", "retries")),
)
"""These say where and how a run is carried out. They do not make it another experiment."""
INSTRUCTIONS = ("env.instructions", "teacher.instructions")
_MEASURING = ("eval", "wandb", "callbacks", "env.success", "env.names", "rollouts.timeout", "teacher.both_ways")
_BUDGETS = ("steps", "labels")
ADJUSTABLE = (*INCIDENTAL, *_MEASURING, *_BUDGETS)
"""A run that goes on may be given other values for these."""
_OF_WATCHING = ("fragment_length", "schedule")
"""A stage derives these again if it is the first whose clips are watched."""


@dataclass(frozen=True)
class Plan(Generic[Settings]):
    settings: Settings
    """For a new run they are a draft, until `with_facts` resolves them."""
    directory: Path
    origin: Origin
    request: Request
    given: Mapping[str, str]
    """The keys that the user sets now and that the run did not have so, each with the words by which they know it."""
    summary: dict[str, Any] | None = None
    """The summary of a run that has finished and stays so."""
    draft: Mapping[str, Any] | None = None
    """The draft by dotted key, for as long as a new run has not resolved its settings."""
    parent: Path | None = None
    """For a stage that has yet to begin, the directory in which the stage that it follows now is."""

    @property
    def is_new(self) -> bool:
        return self.draft is not None

    @property
    def has_records(self) -> bool:
        """Whether the labels and checkpoints in the directory, if any, are this stage's."""
        return not (self.parent or is_moving(self.directory, self.origin))

    def with_facts(self, facts: Facts) -> tuple["Plan[Any]", Resolved]:
        """Returns the plan of a new run with the settings that follow from its task, and how they came about."""
        if self.parent:
            resolved = self._of_stage(facts, read_run(self.parent)[0])
            return replace(self, settings=resolved.settings, draft=None), resolved
        resolved, drafted = resolve(self.request, facts), self.draft or {}
        for key in differing(drafted, leaves(plain(resolved.settings))):
            if within(key, ["env"]):
                raise UsageError(
                    f"{key} depends on a setting that follows from the task, but the task is built first. Name the "
                    "agent, or give that setting."
                )
        # What a recipe has changed in the draft stays, as does the directory that the draft has named.
        present = leaves(plain(self.settings))
        kept = [*differing(drafted, present), "run_dir"]
        values = without(resolved.settings.as_dict(), kept)
        for key in filter(present.__contains__, kept):
            assign(values, key, present[key])
        resolved = replace(resolved, settings=typed_settings(values, self.request))
        origin = replace(self.origin, choices=dict(resolved.choices))
        return replace(self, settings=resolved.settings, origin=origin, draft=None), resolved

    def _of_stage(self, facts: Facts, before: Any) -> Resolved:
        """A stage keeps its parent's settings, except for those that do not suit its steps or its teacher."""
        values = self.settings.as_dict()
        offered = run_defaults(replace(facts, steps=values["steps"])) if facts.plays else {}
        derived = {key: x for key, x in offered.items() if key in ("round_steps", "window") and x.value < values[key]}
        derived = derived if values["steps"] < before.steps else {}
        if facts.fps and not isinstance(before.teacher, HumanSettings | ModelSettings):
            derived |= {key: x for key, x in offered.items() if within(key, _OF_WATCHING)}
        derived = {key: x for key, x in derived.items() if key not in self.origin.typed}
        for key, (value, _) in derived.items():
            assign(values, key, value)
        return Resolved(typed_settings(values, self.request), self.origin.choices, derived, {})


def plan(request: Request) -> Plan[Any]:
    """Returns the settings with which to run, or refuses the request. Nothing is written."""
    refuse_secrets(plain(_new_values(request)))
    fresh = draft(request)
    directory = choose_directory(fresh.run_dir, task_name(fresh.as_dict()))
    if (directory / CONFIG_FILE).exists():
        return _resumed(request, fresh, directory)
    started_in = os.path.relpath(Path.cwd(), directory.resolve())
    objects = [f"{role}._target_" for role in request.objects if role in ROLES]
    typed = sorted({*request.typed_groups, *filter(request.typed, leaves(request.values)), *objects})
    inputs, unique = fingerprints(fresh), uuid.uuid4().hex
    origin = Origin(dict(request.choices), inputs, unrebuildable(request), started_in, unique, typed)
    return Plan(fresh, directory, origin, request, given_keys(request), draft=leaves(plain(fresh)))


def given_keys(request: Request) -> dict[str, str]:
    """Returns the keys that the user sets, each with the words by which they know it."""
    values = leaves(request.values)
    keys = {key: key for key in values if request.typed(key)}
    if values.get("teacher.instructions", ...) == values.get("env.instructions"):  # The teacher's own follow them.
        keys.pop("env.instructions", None)
    groups = {
        group: f"{group}={request.choices.get(group)}" for group in request.typed_groups if group in request.values
    }
    return keys | groups | {role: f"{role}=" for role in request.objects.keys() & {"teacher"}}


def _new_values(request: Request) -> dict[str, Any]:
    """Returns the request's settings by dotted key, without those that its directory has stored already."""
    directory, given = Path(str(request.values.get("run_dir"))).expanduser(), leaves(request.values)
    stored = leaves(read_run(directory)[0].as_dict()) if os.path.exists(directory / CONFIG_FILE) else {}
    return {key: value for key, value in given.items() if plain(value) != stored.get(key)}


def _resumed(request: Request, fresh: RunSettings, directory: Path) -> Plan[Any]:
    saved, origin = read_run(directory)
    if origin.stage > 1 and request.choices:  # The command that began the run describes its first stage.
        first = stage_path(directory, 1)
        if not ((first / CONFIG_FILE).exists() and (finished := _resumed(request, fresh, first)).summary):
            raise UsageError(f"{directory} is at stage {origin.stage}. Go on with `prefrl teach` or `prefrl resume`.")
        return finished
    if type(saved) is not type(fresh):
        _refuse(directory, f"it comes from prefrl {command_of(saved)}")
    # What the run has derived is not derived again, since another release or budget could change it.
    before = leaves(plain(saved))
    asked = as_stored(request, origin.choices.get("agent"), before)
    today = leaves(asked.settings.as_dict()) | {key: AUTO for key in asked.derived if key in origin.typed}
    today |= {key: x.value for key, x in asked.derived.items() if request.typed(key)}
    differences = differing(before, plain(today))
    untyped = [key for key in differences if not request.typed(key) and key in before]
    _require_same_choices(request, asked.choices, directory, origin, differences)

    values = without(saved.as_dict(), [key for key in request.typed_keys if key not in today])
    for key in filter(request.typed, today):
        assign(values, key, today[key])
    follows_env = before.get("teacher.instructions", ...) == before.get("env.instructions")
    if follows_env and request.typed("env.instructions") and not request.typed("teacher.instructions"):
        assign(values, "teacher.instructions", today["env.instructions"])
    if request.typed("eval.episodes") and not request.typed("eval.steps") and "eval.steps" not in origin.typed:
        assign(
            values, "eval.steps", None if today["eval.episodes"] != before["eval.episodes"] else before["eval.steps"]
        )
    settings = typed_settings(values, request)
    after = leaves(plain(settings))
    changed = differing(before, after)
    free, was = [*ADJUSTABLE, "env.instructions"], without_secrets(before)
    if any(within(key, ["teacher"]) for key in changed) and not has_answers(directory):
        # Until then the question can be reworded, and the settings of a model that gives no verdicts corrected.
        free.append("teacher" if "teacher.base_url" in before else "teacher.instructions")
    if refused := [key for key in changed if not within(key, free)]:
        now = without_secrets(after)
        reason = _listed([f"{key} was {was.get(key)} and is now {now.get(key)}" for key in refused])
        _refuse(directory, reason, same_question="teacher.instructions" not in refused)
    if kept := [key for key in untyped if not within(key, INCIDENTAL) and key not in changed]:
        listed = _listed([f"{key}={was[key]} (now {plain(today.get(key))})" for key in kept])
        logger.warning("%s keeps its own settings where a new run would differ: %s.", directory, listed)

    summary = None if is_moving(directory, origin) else read_summary(directory)
    if summary and _reopens(directory, before, after, changed):
        summary = None
    origin = replace(origin, inputs=check_inputs(settings, directory, origin.inputs))
    given = {key: words for key, words in given_keys(request).items() if key in changed}
    given = {k: x for k, x in given.items() if not (follows_env and k == "env.instructions")}
    return Plan(settings, directory, origin, request, given, summary)


def has_answers(directory: Path) -> bool:
    if not (directory / ARCHIVE_FILE).exists():
        return False
    archive = Archive(directory / ARCHIVE_FILE)
    return bool(archive.ids("teacher")) or any(reply.readable for reply in read_replies(archive))


def _reopens(directory: Path, before: Mapping[str, Any], after: Mapping[str, Any], changed: list[str]) -> bool:
    """Returns whether the user has given a finished run a larger budget."""
    larger = [key for key in _BUDGETS if key in changed and after[key] > before[key]]
    if larger == ["labels"]:
        raise UsageError(
            f"The run in {directory} has played all its steps. To give it more labels, add a stage: "
            f"prefrl teach {directory} labels={after['labels'] - before['labels']}"
        )
    if not larger and (idle := [key for key in changed if not within(key, INCIDENTAL)]):
        logger.warning(
            "%s has finished, so the new %s has no effect. A larger steps= extends the run, and `prefrl eval` "
            "evaluates it again.",
            directory,
            " and ".join(idle),
        )
    return bool(larger)


def _require_same_choices(
    request: Request, choices: Mapping[str, str], directory: Path, origin: Origin, differences: list[str]
) -> None:
    """Refuses a group's option that the user types now, unless the run has it, or has the very same settings."""
    differences = [key for key in differences if not within(key, (*ADJUSTABLE, *INSTRUCTIONS))]
    for group in sorted(request.typed_groups):
        had, option = origin.choices.get(group), choices.get(group)
        if had != option and any(within(key, [group]) or group not in request.values for key in differences):
            _refuse(directory, f"it has {group}={had}, not {group}={option}")


def unrebuildable(request: Request) -> list[str]:
    """Returns the keys whose values are Python objects that their import path cannot rebuild."""

    def importable(value: Any) -> bool:
        if isinstance(value, list | tuple | Mapping):
            return all(map(importable, value.values() if isinstance(value, Mapping) else value))
        if inspect.isclass(value) or inspect.isfunction(value):
            return value.__module__ != "__main__" and "<" not in value.__qualname__
        return value is None or isinstance(value, bool | int | float | str | os.PathLike) or hasattr(value, "tolist")

    typed = {key: value for key, value in leaves(request.values).items() if request.typed(key)}
    given = {**typed, **request.objects}
    return sorted(key for key in given if not importable(given[key]) or key in request.objects.keys() & {"callbacks"})


def require_objects(resumed: Plan[Any]) -> None:
    """Refuses to go on without a Python object that the run was started with."""
    request = resumed.request
    for key in resumed.origin.objects:
        if key in request.objects or request.typed(key) or (key == "teacher" and not resumed.settings.labels):
            continue
        if key != "callbacks":
            remedy = "Resume it with the call of prefrl.train that started it."
            if resumed.origin.stage > 1:
                remedy = f"Give it to prefrl.teach, as in config={{'{key}': ...}}."
            raise UsageError(
                f"The run in {resumed.directory} was given its {key} as a Python object, which its config cannot "
                f"rebuild. {remedy}"
            )
        if not resumed.summary:
            logger.warning(
                "%s was started with callbacks from Python, and now goes on without them.", resumed.directory
            )


def _listed(items: list[str]) -> str:
    return "; ".join(items[:3]) + (f"; and {len(items) - 3} more" if items[3:] else "")


def _refuse(path: Path, reason: str, same_question: bool = True) -> NoReturn:
    suits = same_question and (path / ARCHIVE_FILE).exists()
    reuse = f" To train with its labels, add labels_from={path}." if suits else ""
    teach = " `prefrl teach` goes on with another teacher, question or reward." if read_summary(path) else ""
    raise UsageError(f"run_dir={path} holds another run: {reason}. Choose a new run_dir.{reuse}{teach}")
