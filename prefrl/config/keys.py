"""Nested settings, addressed by dotted keys."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from prefrl.errors import UsageError, suggestion

GROUPS = ("agent", "reward", "learner", "teacher", "feedback", "queries", "rollouts", "env", "method")
INPUT_KEYS = ("data", "episodes", "demos", "labels_from", "queries_from", "env.prompts", "reward.path", "agent.init")
"""The keys that name the files that a run reads."""
TEXT_KEYS = (
    *INPUT_KEYS,
    *("run_dir", "env.model", "env.classifier", "env.success", "split", "reward.network.model"),
    *(
        "teacher.instructions",
        "teacher.base_url",
        "teacher.model",
        "env.instructions",
        "columns.prompt",
        "columns.first",
        "columns.second",
        "columns.winner",
        "wandb.project",
        "wandb.entity",
    ),
)
"""The keys whose values are text even if they look like a number, a list or an interpolation."""


def leaves(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Returns the values by dotted key."""
    flat: dict[str, Any] = {}
    for name, value in config.items():
        flat |= leaves(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {f"{prefix}{name}": value}
    return flat


def differing(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    """Returns the keys whose values differ. One that is missing counts as None, and NaN equals NaN."""
    pairs = {key: (first.get(key), second.get(key)) for key in {**first, **second}}
    return [key for key, (one, other) in pairs.items() if one != other and repr(one) != repr(other)]


def within(key: str, prefixes: Iterable[str]) -> bool:
    """Returns whether `key` is one of `prefixes`, or lies below one."""
    return any(f"{key}.".startswith(f"{prefix}.") for prefix in prefixes)


def assign(config: dict[str, Any], key: str, value: Any) -> None:
    """Sets a dotted key. A mapping is merged into one that is there. Unknown names are refused by validation."""
    *parents, name = key.split(".")
    node = config
    for parent in parents:
        if node.get(parent) is None:
            node[parent] = {}
        if not isinstance(node[parent], dict):
            raise unknown_key(key, config)
        node = node[parent]
    if isinstance(value, Mapping) and isinstance(node.get(name), dict):
        for inner, item in value.items():
            assign(node[name], inner, item)
    else:
        node[name] = value


def without(config: Mapping[str, Any], keys: Iterable[str], prefix: str = "") -> dict[str, Any]:
    """Returns a copy that lacks these dotted keys."""
    keys = set(keys)
    return {
        name: without(value, keys, f"{prefix}{name}.") if isinstance(value, Mapping) else value
        for name, value in config.items()
        if f"{prefix}{name}" not in keys
    }


def unknown_key(key: str, config: Mapping[str, Any], advice: str = "") -> UsageError:
    known = [name for name in dotted_keys(config) if not within(name, [key])]
    section, dot, last = key.rpartition(".")
    moved = [name for name in known if name.rpartition(".")[2] == last]
    if dot:  # A shared section alone would make any two keys look alike.
        rests = {x: x.removeprefix(f"{section}.") if within(x, [section]) else x.rpartition(".")[2] for x in known}
        known = [x for x, rest in rests.items() if suggestion(last, [rest])]
    hint = f" Did you mean '{' or '.join(moved)}'?" if moved else suggestion(key, [*known, *GROUPS])
    return UsageError(f"There is no setting '{key}'.{hint}{advice}")


def dotted_keys(config: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for name, value in config.items():
        yield f"{prefix}{name}"
        if isinstance(value, Mapping):
            yield from dotted_keys(value, f"{prefix}{name}.")
