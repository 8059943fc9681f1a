"""Reads the overrides of a command line, and makes them safe for Hydra's grammar."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import grammar_parser
from omegaconf.errors import GrammarParseError

from prefrl.config.compose import Request, compose, escaped, options
from prefrl.config.keys import GROUPS, TEXT_KEYS
from prefrl.errors import UsageError


@cache
def parsed(override: str) -> Override:
    try:
        return OverridesParser.create().parse_override(override)
    except HydraException:
        raise UsageError(
            f"Cannot read '{override}'. Write key=value, and quote values with special characters."
        ) from None


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def is_group(key: str, config_dir: Path | None) -> bool:
    name = key.partition("@")[0]
    return name in GROUPS or name.startswith("hydra/") or bool(options(name, config_dir))


def for_hydra(override: str, sweep: bool) -> str:
    """Quotes what Hydra would refuse or misread: a path with accents or brackets, a name of digits, `reward=true`."""
    left, equals, value = override.partition("=")
    if left == "reward":
        return re.sub(r"(?<=[=,(])true(?=$|[,)])", "'true'", override, flags=re.IGNORECASE)
    is_text = key_of(override) in TEXT_KEYS
    if not equals or value in ("null", "") or re.fullmatch(r"'.*'|\".*\"", value, re.DOTALL):
        return override
    if _parses(override) and (not is_text or (sweep and value.endswith(")") and parsed(override).is_sweep_override())):
        return override
    if not is_text and (value[0] in "[{" or re.match(r"\w+\(", value)):
        return override  # It is a mistake in a list, a mapping or a function, which Hydra will name.
    values = value.split(",") if sweep else [value]
    return f"{left}={','.join(x if x == 'null' else _quoted(x) for x in values)}"


def request_of(command: str, typed: Sequence[str], implied: Sequence[str], config_dir: Path | None) -> Request:
    """Returns what one job's overrides ask for. `implied` are those that the command adds by itself."""
    choices, settings, removed, existing = {}, {}, [], []
    for override in map(parsed, (*implied, *typed)):
        key, value = override.get_key_element().lstrip("+~"), override.value()
        if is_group(key, config_dir) and not isinstance(value, dict):
            choices[key] = (
                None if override.is_delete() else value if value is None or isinstance(value, list) else str(value)
            )
        elif override.is_delete():
            removed.append(key)
        else:
            settings[key] = value
        existing += [key] * (key not in choices and not (override.is_add() or override.is_force_add()))
    request, ours = compose(choices, settings, command, config_dir, removed), set(map(key_of, implied))
    return replace(
        request, typed_groups=request.typed_groups - ours, typed_keys=request.typed_keys - ours, existing_keys=existing
    )


def values_of(override: str) -> list[Any]:
    """Returns the values that an override names, which are several if it sweeps over a list."""
    read = parsed(override)
    return [getattr(x, "text", x) for x in read.sweep_iterator()] if read.is_choice_sweep() else [read.value()]


def _parses(override: str) -> bool:
    try:
        parsed(override)
    except UsageError:
        return False
    return True


def _quoted(text: str) -> str:
    try:
        grammar_parser.parse(text)
    except GrammarParseError:
        text = escaped(text)
    return QuotedString(text, Quote.single).with_quotes()
