"""The base of the typed settings, the ranges that several share, and the warning of those that no part has read."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, Strict

logger = logging.getLogger(__name__)

Reads = set[tuple[type, str]]
"""The settings that have been read, each as its section's class and its name."""
_reads: ContextVar[Reads | None] = ContextVar("reads", default=None)


@contextmanager
def noting_reads() -> Iterator[Reads]:
    token = _reads.set(reads := set[tuple[type, str]]())
    try:
        yield reads
    finally:
        _reads.reset(token)


@dataclass(frozen=True)
class Needs:
    """Marks a setting that only some runs use. A part reads it while it is built, and only if it will use it."""

    what: str
    """What the run lacks if no part has read the setting. It is used in the warning alone."""


class Section(BaseModel):
    """A frozen group of settings. Their defaults live in the YAML files, so a field has one only if it is optional."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", strict=True, allow_inf_nan=False, defer_build=True, protected_namespaces=()
    )

    if not TYPE_CHECKING:  # mypy would accept any attribute.

        def __getattribute__(self, name: str) -> Any:
            if (reads := _reads.get()) is not None:
                reads.add((type(self), name))
            return super().__getattribute__(name)

    def as_dict(self) -> dict[str, Any]:
        """Returns the settings as they are written in YAML, to store or compare them. None of them counts as read."""
        return {
            "_target_" if key == "target_" else key: value.as_dict() if isinstance(value, Section) else value
            for key, value in self
            if key in self.model_fields_set
        }

    def keywords(self, *, without: tuple[str, ...] = ()) -> dict[str, Any]:
        """Returns the settings as the arguments of a constructor, and so reads them."""
        values = {key: getattr(self, key) for key in self.as_dict() if key not in ("_target_", *without)}
        return {key: value.keywords() if isinstance(value, Section) else value for key, value in values.items()}


def warn_of_unused(settings: Section, given: Mapping[str, str], reads: Reads) -> None:
    """Names the settings that no part has read. `given` has the user's keys, each with the words that name it."""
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


Whole = Annotated[int, BeforeValidator(lambda x: int(x) if isinstance(x, float) and x.is_integer() else x)]
"""A command line reads 1e6 as a float."""
Items = Annotated[list[Any], Strict(False)]
Text = Annotated[str, Field(min_length=1)]
Location = Annotated[Text, BeforeValidator(lambda x: os.fspath(x) if isinstance(x, os.PathLike) else x)]
Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
Count = Annotated[Whole, Field(ge=0, lt=2**63)]
Size = Annotated[Whole, Field(ge=1, lt=2**63)]
"""An upper bound on something, which costs nothing when it is large."""
Steps = Annotated[Whole, Field(ge=1, le=10**12 - 1)]
Labels = Annotated[Whole, Field(ge=0, le=10_000_000)]
Length = Annotated[Whole, Field(ge=1, le=1_000_000)]
Width = Annotated[Whole, Field(ge=1, le=100_000)]
Envs = Annotated[Whole, Field(ge=1, le=4_096)]
Few = Annotated[Whole, Field(ge=1, le=1_024)]
Layers = Annotated[list[Width], Field(strict=False, max_length=1_000)]
Convs = Annotated[list[Annotated[Layers, Field(min_length=3, max_length=3)]], Field(strict=False, max_length=1_000)]
Inputs = Annotated[list[Literal["obs", "action", "next_obs"]], Field(strict=False, min_length=1, max_length=3)]


def _rising(lengths: list[int]) -> list[int]:
    if lengths != sorted(lengths):
        raise ValueError("Input should be [shortest, longest]")
    return lengths


FragmentLength = (
    Length | Annotated[list[Length], Field(strict=False, min_length=2, max_length=2), AfterValidator(_rising)]
)


class Part(Section):
    """The settings of a replaceable part. Keys that the section does not know go to the constructor of `_target_`."""

    model_config = ConfigDict(extra="allow")

    target_: Text | None = Field(None, alias="_target_")
