"""Classes and functions by their import path, as in `_target_`."""

import importlib
import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any

from prefrl.errors import UsageError, suggestion

Config = Mapping[str, Any]


def locate(path: str) -> Any:
    """The object at `package.module.Name`."""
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


def call(function: Callable[..., Any], key: str, settings: Mapping[str, Any], *args: Any, **offered: Any) -> Any:
    """Calls `function` with all `settings`, and with those of `offered` that it names."""
    signature = inspect.signature(function)
    names = signature.parameters
    if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in names.values()):
        for name in settings.keys() - names.keys():
            raise UsageError(f"{path_of(function)} has no setting '{key}.{name}'.{suggestion(name, names)}")
    arguments = {**{name: value for name, value in offered.items() if name in names}, **settings}
    try:
        signature.bind(*args, **arguments)
    except TypeError as error:
        raise UsageError(f"Cannot build {path_of(function)} from '{key}': {error}.") from None
    return function(*args, **arguments)


def instantiate(config: Mapping[str, Any], key: str, *args: Any, **offered: Any) -> Any:
    """Builds `config['_target_']` from the rest of `config`, which the user knows as `key`."""
    if not isinstance(config, Mapping) or not config.get("_target_"):
        raise UsageError(f"'{key}' needs a _target_, such as {key}._target_=my_module.MyClass.")
    settings = {name: value for name, value in config.items() if name != "_target_"}
    return call(locate(config["_target_"]), key, settings, *args, **offered)


def require_verbs(part: object, key: str, *verbs: str) -> None:
    missing = [verb for verb in verbs if not hasattr(part, verb)]
    if missing:
        raise UsageError(f"{type(part).__name__} cannot serve as '{key}': it has no {' and no '.join(missing)}.")


def plain(value: Any) -> Any:
    """`value` as JSON or YAML would give it back; other objects by their import path, or their class's."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist") and not isinstance(value, type):
        return value.tolist()
    return path_of(value if hasattr(value, "__qualname__") else type(value))
