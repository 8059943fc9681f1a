"""Builds the teacher that the settings name, or adapts the one that was given in Python."""

import inspect
from collections.abc import Mapping
from typing import Any

from prefrl.config.compose import defaults_of
from prefrl.config.fields import Part
from prefrl.config.keys import without
from prefrl.config.parts import SlowSettings, WorkerSettings
from prefrl.config.sections import validated
from prefrl.core import Teacher
from prefrl.errors import UsageError
from prefrl.targets import build_callable, parameters, plain, require_role, section_of, takes_any_keyword, target_of
from prefrl.teachers.function import FunctionTeacher, SlowFunction
from prefrl.teachers.roles import SlowTeacher
from prefrl.teachers.simulated import Simulated


def build_teacher(settings: Part, given: Any, **offered: Any) -> Teacher | SlowTeacher:
    """A teacher that is built gets those of `offered` that its constructor names."""
    own, target = settings.as_dict(), target_of(settings, "teacher") if given is None else given
    slow = _settings_for_workers(own, target, is_built=given is not None)
    teacher = build_callable(without(own, slow), "teacher", 2, **offered) if given is None else given
    if callable(teacher) and not hasattr(teacher, "ask"):
        if not (slow or any(map(inspect.iscoroutinefunction, (target, teacher, type(teacher).__call__)))):
            return FunctionTeacher(teacher)
        defaults = defaults_of({"env": "gym", "teacher": "function"})[0]["teacher"]
        # A function that is not `async` may not be safe in threads, so only the user can ask for several.
        defaults |= {} if inspect.iscoroutinefunction(target) else {"concurrency": 1}
        return SlowFunction(teacher, plain(target), validated(WorkerSettings, defaults | slow, "teacher"))
    for name in slow:
        raise UsageError(f"teacher.{name} is for a function. A teacher with `ask` and `answers` sets its own pace.")
    if not isinstance(teacher, SlowTeacher):
        require_role(teacher, "teacher", Teacher)
    return teacher


def is_simulated(teacher: object) -> bool:
    """Such a teacher judges by the true reward, at once and at no cost, so it can be asked again after a kill."""
    return isinstance(teacher, Simulated)


def filming_for(teacher: object) -> SlowSettings | None:
    """Returns how the play is to be filmed, or None if this teacher does not look at it."""
    return teacher.settings if isinstance(teacher, SlowTeacher) and teacher.looks else None


def _settings_for_workers(given: Mapping[str, Any], target: Any, is_built: bool) -> dict[str, Any]:
    """Returns those of a teacher's settings that say how it is called, unless it takes them itself."""
    if not is_built and (section_of(target) or takes_any_keyword(target)):
        return {}
    names = WorkerSettings.model_fields.keys() - (() if is_built else parameters(target).keys())
    return {name: value for name, value in given.items() if name in names}
