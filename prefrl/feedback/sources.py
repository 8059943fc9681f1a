"""Stored comparisons, wherever they are."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from prefrl.core import PLACES, Comparison
from prefrl.errors import UsageError
from prefrl.feedback.archive import ARCHIVE_FILE, Archive
from prefrl.feedback.npz import ComparisonFile
from prefrl.formats.shards import shards_in
from prefrl.formats.signature import Signature, is_text

if TYPE_CHECKING:  # It imports torch, for which the command line does not wait before it refuses a setting.
    from prefrl.feedback.kinds import Kind


class Source(Protocol):
    path: Path
    signature: Signature

    def __iter__(self) -> Iterator[Comparison]: ...


def is_table(path: Path) -> bool:
    """Returns whether it is a file other than those that we write, or a folder of such files that is no run."""
    if path.is_dir():
        return not any((path / name).exists() for name in (ARCHIVE_FILE, "config.yaml")) and bool(shards_in(path))
    return (
        path.is_file() and path.suffix not in (".npz", ".sqlite") and not head_of(path).startswith((b"SQLite", b"PK\3"))
    )


def open_comparisons(location: str | Path) -> Source:
    """Opens a run directory, its archive, or an exported file. The content decides which it is, and not the name."""
    path = Path(location).expanduser()
    if path.is_dir():
        path = path / ARCHIVE_FILE
    if not path.is_file():
        raise UsageError(f"There are no comparisons at {path}. Give a run directory or an exported file.")
    return Archive(path) if head_of(path) == b"SQLite" else ComparisonFile(path)


def head_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(6)
    except OSError as error:
        raise UsageError(f"Cannot read {path} ({error.strerror}).") from None


def check_comparison(signature: Signature, comparison: Comparison, kinds: Mapping[str, "Kind"] | None) -> None:
    """Refuses a comparison that does not fit the signature or, if `kinds` are given, whose answer fits none."""
    sides = comparison.query.open()
    for side in sides:
        signature.check(side)
    if len(sides) > len(PLACES):
        raise UsageError(f"It has {len(sides)} fragments, over the limit of {len(PLACES)}.")
    if len(set(map(len, sides))) > 1 and not is_text(signature):
        raise UsageError(f"Its fragments have {' and '.join(str(len(x)) for x in sides)} steps; they must be equal.")
    if kinds and comparison.marks:
        if comparison.kind not in kinds:
            raise UsageError(
                f"Its answer is of the kind {comparison.kind!r:.40}, and not one of {', '.join(kinds)}. Name the class "
                "of that kind with feedback._target_=my_module.MyKind."
            )
        kinds[comparison.kind].checked(comparison.marks)


def checked(source: Source, kinds: Mapping[str, "Kind"] | None = None) -> Iterator[Comparison]:
    """Yields the comparisons of `source`, and refuses the first that training would trip over later."""
    for number, comparison in enumerate(source):
        try:
            check_comparison(source.signature, comparison, kinds)
        except UsageError as error:
            raise UsageError(f"{source.path}, comparison {number}: {error}") from None
        yield comparison
