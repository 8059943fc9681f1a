"""Builds the smaller parts of a run: the teacher, the selector and the callbacks."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from prefrl.compute.randomness import derive_seed
from prefrl.config.compose import compose
from prefrl.config.fields import Part
from prefrl.config.keys import without
from prefrl.config.parts import WorkerSettings
from prefrl.config.sections import TrainSettings, validated
from prefrl.core import RewardModel, Selector, Teacher
from prefrl.errors import UsageError
from prefrl.queries.selectors import EnsembleSelector
from prefrl.recipes.reward import require_ensemble
from prefrl.runs.callbacks import Callback
from prefrl.targets import (
    build_callable,
    instantiate,
    parameters,
    plain,
    require_role,
    section_of,
    takes_any_keyword,
    target_of,
)
from prefrl.teachers.function import FunctionTeacher, SlowFunction
from prefrl.teachers.roles import SlowTeacher


def build_teacher(settings: TrainSettings, given: Any, mean_reward: Callable[[], float]) -> Teacher | SlowTeacher:
    own = settings.teacher.as_dict()
    target = target_of(own, "teacher") if given is None else given
    slow = _settings_for_workers(own, target, is_built=given is not None)
    teacher = given
    if given is None:
        offered = {"seed": derive_seed(settings.seed, "teacher"), "mean_reward": mean_reward}
        teacher = build_callable(validated(Part, without(own, slow), "teacher"), "teacher", 2, **offered)
    if callable(teacher) and not hasattr(teacher, "ask"):
        if not (slow or any(map(inspect.iscoroutinefunction, (target, teacher, type(teacher).__call__)))):
            return FunctionTeacher(teacher)
        if slow.get("frames") and settings.plays_text:
            raise UsageError("A text task has no frames. Leave teacher.frames out, and read fragment.messages.")
        defaults = compose({"env": "gym", "teacher": "function"}).values["teacher"]
        # A function that is not `async` may not be safe in threads, so only the user can ask for several.
        defaults |= {} if inspect.iscoroutinefunction(target) else {"concurrency": 1}
        return SlowFunction(teacher, plain(target), validated(WorkerSettings, defaults | slow, "teacher"))
    for name in slow:
        raise UsageError(f"teacher.{name} is for a function. A teacher with `ask` and `answers` sets its own pace.")
    if not isinstance(teacher, SlowTeacher):
        require_role(teacher, "teacher", Teacher)
    return teacher


def _settings_for_workers(given: Mapping[str, Any], target: Any, is_built: bool) -> dict[str, Any]:
    """Returns those of a teacher's settings that say how it is called, unless it takes them itself."""
    if not is_built and (section_of(target) or takes_any_keyword(target)):
        return {}
    names = WorkerSettings.model_fields.keys() - (() if is_built else parameters(target).keys())
    return {name: value for name, value in given.items() if name in names}


def build_selector(settings: TrainSettings, reward: RewardModel, *, asks: bool, is_module: bool) -> Selector:
    selector = instantiate(settings.queries, "queries")
    require_role(selector, "queries", Selector)
    if asks and isinstance(selector, EnsembleSelector) and selector.needs_ensemble:
        require_ensemble(reward, "queries=disagreement", is_module)
    if settings.method.bonus:
        require_ensemble(reward, "method.bonus", is_module)
    return selector


def build_callbacks(settings: TrainSettings, given: Sequence[Any]) -> list[Callback]:
    """Builds the callbacks. Each may be given as itself, as an import path, or as a mapping with a `_target_`."""
    callbacks = []
    for own in (*settings.callbacks, *given):
        spec = {"_target_": own} if isinstance(own, str) else own
        callback = (
            build_callable(validated(Part, spec, "callbacks"), "callbacks", 1) if isinstance(spec, Mapping) else own
        )
        if inspect.isclass(callback) or not callable(callback):
            raise UsageError(
                f"A callback must be a function or a callable instance that takes the run, not {plain(own)}."
            )
        callbacks.append(callback)
    return callbacks
