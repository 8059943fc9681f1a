"""The teacher."""

import inspect
from collections.abc import Callable
from typing import Any

from prefrl.core import Teacher
from prefrl.randomness import derive_seed
from prefrl.settings.compose import compose
from prefrl.targets import Config, call, locate, require_verbs
from prefrl.teachers.function import FunctionTeacher
from prefrl.teachers.simulated import Simulated


def build_teacher(config: Config, teacher: Any, mean_reward: Callable[[], float]) -> Teacher:
    if teacher is None:
        settings = dict(config["teacher"])
        target = locate(settings.pop("_target_"))
        offered = {"seed": derive_seed(config["seed"], "teacher"), "mean_reward": mean_reward}
        if target is not Simulated:  # The oracle's settings came along unasked.
            inherited = compose({"env": "gym"})["teacher"].items()
            settings = {name: value for name, value in settings.items() if (name, value) not in inherited}
        if inspect.isfunction(target) and _takes_two_fragments(target, {*settings, *offered}):
            teacher = lambda first, second: call(target, "teacher", settings, first, second, **offered)  # noqa: E731
        else:
            teacher = call(target, "teacher", settings, **offered)
    if callable(teacher) and not hasattr(teacher, "ask"):
        return FunctionTeacher(teacher)
    require_verbs(teacher, "teacher", "ask", "answers")
    return teacher


def _takes_two_fragments(function: Callable[..., Any], given: set[str]) -> bool:
    """As opposed to a function that builds a teacher."""
    return (
        sum(p.default is p.empty and p.name not in given for p in inspect.signature(function).parameters.values()) > 1
    )
