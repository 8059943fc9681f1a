"""The packaged configs, composed for the Python API.

Hydra keeps global state that a caller's own Hydra application owns, so the API reads the same
files itself. It knows only the forms of defaults list that they use; a test holds the two equal.
"""

import copy
import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from prefrl.errors import UsageError, suggestion

_PACKAGE = Path(__file__).resolve().parents[1]
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
GROUPS = ("agent", "reward", "teacher", "queries", "rollouts", "preset", "env", "method")


def options(group: str) -> list[str]:
    return sorted(path.stem for path in (CONFIGS / group).glob("*.yaml"))


def unknown_option(group: str, option: str) -> UsageError:
    known = options(group)
    hint = suggestion(option, known)
    if group == "env" and re.search(r"-v\d+$", option):
        hint += f" For a Gymnasium id, write env=gym env.id={option}."
    return UsageError(f"There is no {group}={option}.{hint} Choose from: {', '.join(known)}.")


def compose(choices: Mapping[str, str], root: str = "train") -> dict[str, Any]:
    """The config that `prefrl ROOT GROUP=OPTION ...` would use."""
    return copy.deepcopy(_composed(tuple(choices.items()), root))


@cache
def _composed(choices: tuple[tuple[str, str], ...], root: str) -> dict[str, Any]:
    config, defaults, _ = _read(root)
    entries = [next(iter(entry.items())) for entry in defaults if isinstance(entry, dict)]
    entries = [(key, option) for key, option in entries if not key.startswith("override")]
    chosen = dict(choices)
    # A later group may choose for an earlier one, unless the caller already has.
    for group, default in reversed([entry for entry in entries if "@" not in entry[0]]):
        if chosen.setdefault(group, default) is None:
            continue
        if chosen[group] not in options(group):
            raise unknown_option(group, chosen[group])
        for _, overrides, _ in reversed(list(_layers(f"{group}/{chosen[group]}"))):
            chosen = {**overrides, **chosen}
    for key, option in entries:
        group, _, package = key.removeprefix("optional ").partition("@")
        name = re.sub(r"\$\{(\w+)\}", lambda match: chosen[match[1]], option) if package else chosen[group]
        if (CONFIGS / group / f"{name}.yaml").exists():
            for content, _, is_global in _layers(f"{group}/{name}"):
                config = OmegaConf.merge(
                    config, content if is_global or package == "_global_" else {package or group: content}
                )
    config.pop("hydra", None)
    return OmegaConf.to_container(config, resolve=True)  # type: ignore[return-value]


def assign(config: dict[str, Any], key: str, value: Any) -> None:
    """Sets a dotted key. New names are left to whoever reads them to refuse."""
    *parents, name = key.split(".")
    node = config
    for parent in parents:
        if not isinstance(node.get(parent), dict):
            raise unknown_key(key, config)
        node = node[parent]
    if isinstance(value, Mapping) and isinstance(node.get(name), dict):
        for inner, item in value.items():
            assign(node[name], inner, item)
    else:
        node[name] = value


def unknown_key(key: str, config: Mapping[str, Any], advice: str = "") -> UsageError:
    known = list(dotted_keys(config))
    moved = [name for name in known if name != key and name.rpartition(".")[2] == key.rpartition(".")[2]]
    hint = f" Did you mean '{' or '.join(moved)}'?" if moved else suggestion(key, [*known, *GROUPS])
    return UsageError(f"There is no setting '{key}'.{hint}{advice}")


def dotted_keys(config: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for name, value in config.items():
        yield f"{prefix}{name}"
        if isinstance(value, Mapping):
            yield from dotted_keys(value, f"{prefix}{name}.")


def _read(name: str) -> tuple[Any, list[Any], bool]:
    """A file's content, its defaults list, and whether it sits at the top of the config."""
    text = (CONFIGS / f"{name}.yaml").read_text()
    content: Any = OmegaConf.to_container(OmegaConf.create(text))
    defaults = content.pop("defaults", [])
    return OmegaConf.create(content), defaults, text.startswith("# @package _global_")


def _layers(name: str) -> Iterator[tuple[Any, dict[str, str], bool]]:
    """The siblings that a file builds on, then the file, each with the groups that it overrides."""
    content, defaults, is_global = _read(name)
    overrides = {}
    for entry in defaults:
        if isinstance(entry, dict):
            overrides.update({re.split("[/@]", key)[1]: option for key, option in entry.items()})
        elif entry != "_self_":
            yield from _layers(f"{name.rpartition('/')[0]}/{entry.partition('@')[0]}")
    yield content, overrides, is_global
