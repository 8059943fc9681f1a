"""The kinds of value that a setting may take. Each kind has the words with which a wrong value is refused."""

import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, GetCoreSchemaHandler
from pydantic_core import CoreSchema, core_schema

from prefrl.errors import suggestion
from prefrl.formats.moves import present_path


class Section(BaseModel):
    """A frozen group of settings.

    The defaults of new runs live in the YAML files, so most fields have none. A field that has one was added after a
    release, and its default is the value that describes how the runs without it behaved.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, protected_namespaces=())

    def as_dict(self) -> dict[str, Any]:
        """Returns the settings as they are written in YAML. Objects that a Python caller gave stay as they are."""
        return {
            "_target_" if key == "target_" else key: value.as_dict() if isinstance(value, Section) else value
            for key, value in self
        }


@dataclass(frozen=True)
class Kind:
    """Annotates a field with the values that it accepts."""

    expected: str
    accepts: Callable[[Any], object]
    convert: Callable[[Any], Any] = lambda value: value
    words: tuple[str, ...] = ()

    def check(self, value: Any) -> Any:
        if not self.accepts(value):
            raise ValueError(f"must be {self.expected}; got {value!r:.80}.{suggestion(str(value), self.words)}")
        return self.convert(value)

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(self.check)


def is_number(value: Any) -> bool:
    return type(value) is int or (isinstance(value, float) and math.isfinite(value))


def _limited(most: float, convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if value > most:
            raise ValueError(f"is {value!r:.40}, over the limit of {most:,.0f}.")
        return convert(value)

    return check


def whole(least: int, most: float) -> Kind:
    """Returns the kind of a whole number. Whole floats, such as 1e6, become integers."""
    expected = f"a whole number, at least {least}"
    return Kind(expected, lambda x: is_number(x) and x == int(x) and x >= least, _limited(most, int))


def positive(most: float = math.inf) -> Kind:
    return Kind("a number above 0", lambda x: is_number(x) and x > 0, _limited(most, lambda x: x))


def one_of(*words: str) -> Kind:
    return Kind(f"one of {', '.join(words)}", lambda x: x in words, words=words)


def list_of(item: Kind, expected: str, lengths: range = range(1_000)) -> Kind:
    return Kind(
        expected,
        lambda x: isinstance(x, list | tuple) and len(x) in lengths and all(map(item.accepts, x)),
        lambda x: [item.convert(own) for own in x],
    )


def either(first: Kind, second: Kind) -> Kind:
    return Kind(
        f"{first.expected}, or {second.expected}",
        lambda x: first.accepts(x) or second.accepts(x),
        lambda x: (first if first.accepts(x) else second).convert(x),
    )


def _is_url(value: Any) -> object:
    return isinstance(value, str) and re.fullmatch(r"https?://[^\s/]\S*", value, re.IGNORECASE)


NOT_NEGATIVE = Kind("a number, at least 0", lambda x: is_number(x) and x >= 0)
_DEVICE = Kind("auto, cpu, cuda or cuda:N", lambda x: re.fullmatch(r"auto|cpu|cuda(:\d+)?", str(x)))
_WIDTH, _LENGTH = whole(1, 100_000), whole(1, 1_000_000)
_TWO_LENGTHS = list_of(_LENGTH, "", range(2, 3))
_RANGE = Kind("[shortest, longest]", lambda x: _TWO_LENGTHS.accepts(x) and x[0] <= x[1], _TWO_LENGTHS.convert)
_INPUTS = list_of(one_of("obs", "action", "next_obs"), "a list from obs, action and next_obs", range(1, 4))

Flag = Annotated[bool, Kind("true or false", lambda x: isinstance(x, bool))]
Text = Annotated[str, Kind("text", lambda x: isinstance(x, str) and x)]
Location = Annotated[str, Kind("a path", lambda x: isinstance(x, str | os.PathLike) and str(x), os.fspath)]
Url = Annotated[str, Kind("an address that begins with http:// or https://", _is_url)]
Device = Annotated[str, _DEVICE]
Precision = Annotated[str, one_of("auto", "float32", "bfloat16")]
Number = Annotated[float, Kind("a number", is_number)]
Positive = Annotated[float, positive()]
NotNegative = Annotated[float, NOT_NEGATIVE]
Share = Annotated[float, Kind("a number from 0 to 1", lambda x: is_number(x) and 0 <= x <= 1)]
BelowOne = Annotated[float, Kind("a number from 0 to below 1", lambda x: is_number(x) and 0 <= x < 1)]
Seed = Annotated[int, whole(0, 2**128)]
Steps = Annotated[int, whole(1, 999_999_999_999)]
Labels = Annotated[int, whole(0, 10_000_000)]
Size = Annotated[int, whole(1, 2**63)]
"""An upper bound on something, which costs nothing when it is large."""
Few = Annotated[int, whole(1, 1_024)]
Width = Annotated[int, _WIDTH]
Length = Annotated[int, _LENGTH]
FragmentLength = Annotated[int | list[int], either(_LENGTH, _RANGE)]
Layers = Annotated[list[int], list_of(_WIDTH, "a list of layer sizes")]
Convs = Annotated[list[list[int]], list_of(list_of(_WIDTH, "", range(3, 4)), "a list of [filters, kernel, stride]")]
Inputs = Annotated[list[str], _INPUTS]
Items = Annotated[list[Any], Kind("a list", lambda x: isinstance(x, list | tuple), list)]
Target = Annotated[str, Kind("an import path", lambda x: isinstance(x, str) and x, present_path)]


class Part(Section):
    """The settings of a replaceable part. Keys that the section does not know go to the constructor of `_target_`."""

    model_config = ConfigDict(extra="allow")

    target_: Target | None = Field(None, alias="_target_")
