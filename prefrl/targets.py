"""Builds parts from their import paths, as `_target_` gives them."""

import importlib
import inspect
import os
import types
import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from prefrl.config.fields import Part, Section
from prefrl.config.sections import validated
from prefrl.errors import UsageError, suggestion


def locate(path: str) -> Any:
    """Returns the object at `package.module.Name`."""
    parts = str(path).replace(":", ".").split(".")
    if not all(part.isidentifier() for part in parts):
        raise UsageError(f"'{path}' is not an import path such as my_module.MyClass.")
    found: Any = None
    for depth, part in enumerate(parts):
        if depth and hasattr(found, part):
            found = getattr(found, part)
            continue
        name = ".".join(parts[: depth + 1])
        try:
            found = importlib.import_module(name)
        except ModuleNotFoundError as error:
            if depth and name.startswith(error.name or name):
                hint = suggestion(part, dir(found))
                raise UsageError(f"Cannot find '{path}': {'.'.join(parts[:depth])} has no '{part}'.{hint}") from None
            raise UsageError(
                f"Cannot import '{path}': {error}. Install it, or run from the folder that holds it."
            ) from None
    return found


def path_of(target: Any) -> str:
    return f"{target.__module__}.{target.__qualname__}"


def is_sb3(target: Any) -> bool:
    """Returns whether a class is one of stable-baselines3's algorithms, which get their adapters from us."""
    return any(base.__module__ == "stable_baselines3.common.base_class" for base in getattr(target, "__mro__", ()))


def target_of(config: Mapping[str, Any] | Part, key: str) -> Any:
    """Returns the class or function of the part that the user knows as `key`."""
    if not (path := config.target_ if isinstance(config, Part) else config.get("_target_")):
        raise UsageError(f"'{key}' needs a _target_, such as {key}._target_=my_module.MyClass.")
    if not callable(target := locate(path)):
        raise UsageError(f"{key}._target_={path} is neither a class nor a function.")
    return target


def parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Returns the named parameters. A constructor with `**kwargs` also has those of its base classes."""
    found: dict[str, inspect.Parameter] = {}
    for owner in function.__mro__[:-1] if isinstance(function, type) else [function]:
        declared = []
        with suppress(ValueError):  # Some built-in classes have no signature.
            declared = list(inspect.signature(owner).parameters.values())
        found = {x.name: x for x in declared if x.kind not in (x.VAR_KEYWORD, x.VAR_POSITIONAL)} | found
        if all(x.kind is not x.VAR_KEYWORD for x in declared):
            break
    return found


def section_of(function: Callable[..., Any]) -> type[Section] | None:
    """Returns the typed section that `function` takes as its parameter `settings`, if it has one."""
    kind = getattr(parameters(function).get("settings"), "annotation", None)
    return kind if inspect.isclass(kind) and issubclass(kind, Section) else None


def takes_any_keyword(function: Callable[..., Any]) -> bool:
    return any(x.kind is x.VAR_KEYWORD for x in inspect.signature(function).parameters.values())


def takes_any_number(function: Callable[..., Any]) -> bool:
    """Returns whether it has `*args`, and is not just a wrapper that hands on whatever it gets."""
    kinds = {x.kind for x in inspect.signature(function).parameters.values()}
    return inspect.Parameter.VAR_POSITIONAL in kinds and inspect.Parameter.VAR_KEYWORD not in kinds


def arguments(
    function: Callable[..., Any], key: str, given: Mapping[str, Any], /, *args: Any, **offered: Any
) -> dict[str, Any]:
    """Returns the keywords for a call: all `given` settings, and those of `offered` that the function names.

    Settings that belong to the function's typed section arrive together, as its parameter `settings`.
    """
    names, section = parameters(function), section_of(function)
    given = {name: value for name, value in given.items() if name != "_target_"}
    known = section.model_fields.keys() if section else set[str]()
    if section:
        if not isinstance(offered.get("settings"), section):
            offered["settings"] = validated(section, {k: v for k, v in given.items() if k in known}, key)
        given = {k: v for k, v in given.items() if k not in known or k in names}
    for name, value in given.items():
        if name in names:
            given[name] = _argument(f"{key}.{name}", value, names[name].annotation)
        elif not takes_any_keyword(function):
            hint = suggestion(name, sorted({*names, *known} - {*offered}))
            raise UsageError(f"{path_of(function)} has no setting '{key}.{name}'.{hint}")
    keywords = {**{name: value for name, value in offered.items() if name in names}, **given}
    try:
        inspect.signature(function).bind(*args, **keywords)
    except TypeError as error:
        raise UsageError(f"Cannot build {path_of(function)} from '{key}': {error}.") from None
    return keywords


def call(function: Callable[..., Any], key: str, given: Mapping[str, Any], /, *args: Any, **offered: Any) -> Any:
    return function(*args, **arguments(function, key, given, *args, **offered))


def instantiate(config: Mapping[str, Any] | Part, key: str, /, *args: Any, **offered: Any) -> Any:
    """Builds the `_target_` of `config` from the rest of it. The user knows that section as `key`."""
    target = target_of(config, key)
    offered |= {"settings": config} if section_of(target) else {}
    return call(target, key, _given(config, target), *args, **offered)


def build_callable(config: Mapping[str, Any] | Part, key: str, inputs: int, /, **offered: Any) -> Any:
    """Builds a part that may also be a plain function of `inputs` arguments. Its settings are then bound to it."""
    target = target_of(config, key)
    given = _given(config, target)
    needed = [x for x in parameters(target).values() if x.default is x.empty and x.name not in {*given, *offered}]
    if not (inspect.isfunction(target) and (len(needed) >= inputs or takes_any_number(target))):
        return call(target, key, given, **offered)
    keywords = arguments(target, key, given, *[None] * inputs, **offered)
    return lambda *args: target(*args, **keywords)


def _given(config: Mapping[str, Any] | Part, target: Any) -> Mapping[str, Any]:
    """A part that takes its section as a whole reads each setting itself."""
    if isinstance(config, Part):
        return config.as_dict() if section_of(target) else config.keywords()
    return config


def require_role(part: object, key: str, role: type) -> None:
    """Refuses a part that lacks one of the members of the protocol `role`."""
    members = [name for base in role.__mro__ for name in (*vars(base).get("__annotations__", ()), *vars(base))]
    missing = [name for name in dict.fromkeys(members) if not name.startswith("_") and not hasattr(part, name)]
    if missing:
        raise UsageError(f"{type(part).__name__} cannot serve as '{key}': it has no {' and no '.join(missing)}.")


def _argument(key: str, value: Any, annotation: Any) -> Any:
    """Returns a setting as the annotation of its parameter asks for it, or refuses a value of the wrong kind.

    A class is given by its import path, and another object as `{_target_: PATH, NAME: VALUE}`.
    """
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    kinds = [typing.get_origin(x) or x for x in (typing.get_args(annotation) if is_union else [annotation])]
    names = {getattr(x, "__name__", "") for x in kinds}
    if isinstance(annotation, str):
        names = {word.partition("[")[0] for word in annotation.split(" | ")}
    names -= {"None", "NoneType"}
    scalar = names & {"int", "float", "bool"}
    if scalar and names <= {*scalar, "Callable"} and isinstance(value, str | list | Mapping):
        raise UsageError(f"{key} should be {'true or false' if scalar == {'bool'} else 'a number'}; got {value!r:.80}.")
    if names == {"type"} and value is not None:
        if not callable(found := locate(value) if isinstance(value, str) else value):
            raise UsageError(f"{key} should be the import path of a class; got {value!r:.80}.")
        return found
    objects = [x for x in kinds if x is not type(None)]
    is_data = isinstance(value, str | int | float | list | Mapping)
    if objects and all(getattr(x, "__module__", "").startswith("stable_baselines3.") for x in objects) and is_data:
        if not (isinstance(value, Mapping) and "_target_" in value):
            raise UsageError(f"{key} is an object. Write it as {{_target_: PATH, NAME: VALUE}}; got {value!r:.80}.")
        return instantiate(value, key)
    return value


def plain(value: Any) -> Any:
    """Returns `value` as JSON or YAML would give it back. Other objects become their import path, or their class's."""
    if isinstance(value, Section):
        return plain(value.as_dict())
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "tolist") and not isinstance(value, type):
        return value.tolist()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return path_of(value if hasattr(value, "__qualname__") else type(value))
