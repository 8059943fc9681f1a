"""Builds the smaller parts of a run: the teacher, the selector and the callbacks."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from prefrl.compute.randomness import derive_seed
from prefrl.config.fields import Part
from prefrl.config.sections import TrainSettings, validated
from prefrl.core import RewardModel, Selector, Teacher
from prefrl.errors import UsageError
from prefrl.queries.selectors import EnsembleSelector
from prefrl.recipes.reward import require_ensemble
from prefrl.runs.callbacks import Callback
from prefrl.targets import build_callable, instantiate, plain, require_role
from prefrl.teachers.function import FunctionTeacher


def build_teacher(settings: TrainSettings, given: Any, mean_reward: Callable[[], float]) -> Teacher:
    teacher = given
    if given is None:
        seed = derive_seed(settings.seed, "teacher")
        teacher = build_callable(settings.teacher, "teacher", 2, seed=seed, mean_reward=mean_reward)
    if callable(teacher) and not hasattr(teacher, "ask"):
        return FunctionTeacher(teacher)
    require_role(teacher, "teacher", Teacher)
    return teacher


def require_true_reward(settings: TrainSettings, has_reward: bool, *, by_reward: bool, by_teacher: bool) -> None:
    if by_reward and not has_reward:
        raise UsageError("reward=true needs a reward, but env.has_reward=false.")
    if by_teacher and not has_reward:
        cause = "env.score=my_module.score gives one" if settings.plays_text else "env.has_reward=false"
        raise UsageError(
            f"A simulated teacher needs the true reward, but this task has none ({cause}). Use teacher=human, give "
            "your own with teacher._target_=my_module.prefer, or train on stored labels with labels=0 labels_from=RUN."
        )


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
