"""Stored comparisons, wherever they are."""

from collections.abc import Iterator
from pathlib import Path

from prefrl.core import Comparison
from prefrl.data.archive import ARCHIVE_FILE, Archive
from prefrl.data.npz import ComparisonFile
from prefrl.errors import UsageError

Source = Archive | ComparisonFile


def open_comparisons(location: str | Path) -> Source:
    """A run directory, its archive, or an exported file. The content decides, not the name."""
    path = Path(location).expanduser()
    if path.is_dir():
        path = path / ARCHIVE_FILE
    if not path.is_file():
        raise UsageError(f"There are no comparisons at {path}. Give a run directory or an exported file.")
    with path.open("rb") as file:
        is_archive = file.read(6) == b"SQLite"
    return Archive(path) if is_archive else ComparisonFile(path)


def checked(source: Source) -> Iterator[Comparison]:
    """The comparisons of `source`, refusing the first that training would trip over later."""
    for number, comparison in enumerate(source):
        try:
            first, second = comparison.query.first.open(), comparison.query.second.open()
            source.signature.check(first)
            source.signature.check(second)
            if len(first) != len(second):
                raise UsageError(f"Its fragments have {len(first)} and {len(second)} steps; they must be equal.")
        except UsageError as error:
            raise UsageError(f"{source.path}, comparison {number}: {error}") from None
        yield comparison
