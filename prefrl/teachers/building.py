"""Builds the teacher that the settings name, or adapts the one that was given in Python."""

import inspect
from collections.abc import Collection, Mapping
from typing import Any

from prefrl.config.compose import defaults_of
from prefrl.config.fields import Part
from prefrl.config.keys import without
from prefrl.config.parts import SlowSettings, WorkerSettings
from prefrl.config.sections import validated
from prefrl.core import Teacher
from prefrl.errors import UsageError
from prefrl.feedback.kinds import Kind
from prefrl.targets import (
    build_callable,
    parameters,
    plain,
    require_role,
    section_of,
    takes_any_keyword,
    takes_any_number,
    target_of,
)
from prefrl.teachers.function import Asking, FunctionTeacher, SlowFunction
from prefrl.teachers.roles import SlowTeacher
from prefrl.teachers.simulated import Simulated


def build_teacher(settings: Part, given: Any, kind: Kind, **offered: Any) -> Teacher | SlowTeacher:
    """Returns the run's teacher. A constructor gets `kind` as `feedback`, and each of `offered`, if it names them."""
    keywords, target = settings.as_dict(), target_of(settings, "teacher") if given is None else given
    slow = _settings_for_workers(keywords, target, is_built=given is not None)
    offered, teacher = offered | {"feedback": kind}, given
    if given is None:
        inputs = _inputs(target, kind, {*keywords, *offered}) if inspect.isfunction(target) else None
        teacher = build_callable(without(keywords, slow), "teacher", inputs or kind.clips, **offered)
    if callable(teacher) and not hasattr(teacher, "ask"):
        inputs = inputs if given is None and inspect.isfunction(target) else _inputs(teacher, kind)
        asking = Asking(teacher, kind, inputs)
        if not (slow or any(map(inspect.iscoroutinefunction, (target, teacher, type(teacher).__call__)))):
            return FunctionTeacher(asking)
        defaults = defaults_of({"env": "gym", "teacher": "function"})[0]["teacher"]
        # A function that is not `async` may not be safe in threads, so only the user can ask for several.
        defaults |= {} if inspect.iscoroutinefunction(target) else {"concurrency": 1}
        return SlowFunction(asking, plain(target), validated(WorkerSettings, defaults | slow, "teacher"))
    for name in slow:
        raise UsageError(f"teacher.{name} is for a function. A teacher with `ask` and `answers` sets its own pace.")
    if not isinstance(teacher, SlowTeacher):
        require_role(teacher, "teacher", Teacher)
    return teacher


def is_simulated(teacher: object) -> bool:
    """Returns whether the teacher judges by the true reward, at no cost, and so can be asked again after a kill."""
    return isinstance(teacher, Simulated)


def filming_for(teacher: object) -> SlowSettings | None:
    """Returns how the play is to be filmed, or None if this teacher does not look at it."""
    return teacher.settings if isinstance(teacher, SlowTeacher) and teacher.looks else None


def _inputs(function: Any, kind: Kind, bound: Collection[str] = ()) -> int | None:
    """Returns how many fragments a function gets, which is two if it is written for pairs, or None for any number."""
    arguments = parameters(function).values()
    needed = sum(x.default is x.empty and x.kind is not x.KEYWORD_ONLY and x.name not in bound for x in arguments)
    if needed <= kind.clips and (not needed or takes_any_number(function)):
        return None
    if needed == 2 < kind.clips and kind.name == "ranking":
        return 2
    if not needed <= kind.clips <= len(arguments) or (needed == 1 and kind.clips > 2):
        raise UsageError(
            f"The teacher {plain(function)} takes {needed} fragment{'s' * (needed > 1)}, but feedback={kind.name} "
            f"gives it {kind.clips}, each as an argument of its own. A function with `*clips` takes any number"
            + (
                f", and +teacher.{list(arguments)[kind.clips].name}=VALUE sets an argument."
                if needed > kind.clips
                else "."
            )
        )
    return kind.clips


def _settings_for_workers(given: Mapping[str, Any], target: Any, is_built: bool) -> dict[str, Any]:
    """Returns those of a teacher's settings that say how it is called, unless it takes them itself."""
    if not is_built and (section_of(target) or takes_any_keyword(target)):
        return {}
    names = WorkerSettings.model_fields.keys() - (() if is_built else parameters(target).keys())
    return {name: value for name, value in given.items() if name in names}
