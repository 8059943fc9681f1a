"""Warns of each setting that the user gave and that no part of the run has read."""

import logging
from collections.abc import Mapping

from prefrl.config.fields import Needs, Reads, Section

logger = logging.getLogger(__name__)


def warn_of_unused(settings: Section, given: Mapping[str, str], reads: Reads) -> None:
    """`given` has the dotted keys, each with the words by which the user knows it."""
    by_reason: dict[str, list[str]] = {}
    for key, words in given.items():
        if reason := _why_unused(settings, key.split("."), reads):
            by_reason.setdefault(reason, []).append(words)
    for reason, names in by_reason.items():
        logger.warning("%s %s no effect: %s.", ", ".join(names), "have" if names[1:] else "has", reason)


def _why_unused(section: object, path: list[str], reads: Reads) -> str | None:
    if not (path and isinstance(section, Section)) or path == ["_target_"]:
        return None
    name, values = path[0], dict(iter(section))
    if name not in values:
        return "this command has no use for it, or an object from Python takes its place"
    field = type(section).model_fields.get(name)
    needs = next((x for x in field.metadata if isinstance(x, Needs)), None) if field else None
    if needs and (type(section), name) not in reads:
        return f"that needs {needs.what}"
    return _why_unused(values[name], path[1:], reads)
