"""Rows of JSONL, JSON, CSV or the text of `numpy.savetxt`, gzipped or not, each with its place."""

import csv
import gzip
import io
import json
import logging
import re
import sys
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from prefrl.errors import UsageError
from prefrl.formats.codec import MAX_UNPACKED_BYTES, check_size

logger = logging.getLogger(__name__)

Rows = Iterator[tuple[str, Any]]
"""Each row has its place, such as `line 3`. One that cannot be read is a UsageError, so that the caller may go on."""
_PREAMBLE_ROWS = 10
"""The number of lines at the top of a table among which its header is looked for."""
_SCIENTIFIC = re.compile(r"\d\.\d+e[-+]\d")


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = (gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file).read(
                MAX_UNPACKED_BYTES + 1
            )
        check_size(len(data), str(path))
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}: This is not UTF-8 text. Save it as JSONL or CSV, in UTF-8.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UsageError(f"{path} is cut off or damaged ({error}).") from None
    except OSError as error:
        raise UsageError(f"Cannot read {path} ({error.strerror}).") from None
    if "\0" in text:
        raise UsageError(f"{path} is not UTF-8 text. Save it as JSONL or CSV, in UTF-8.")
    return re.sub(r"\r\n?", "\n", text)


def read_rows(path: Path, columns: Sequence[str]) -> Rows:
    """Yields the rows with their names in lower case. A CSV's header is its first row that has one of `columns`."""
    text = read_text(path)
    if not text.strip():
        raise UsageError(f"{path} is empty.")
    if text.startswith("version https://git-lfs"):
        raise UsageError(f"{path} is a Git LFS pointer, not the file itself. Fetch that with: git lfs pull")
    is_json = re.match(r'\s*(\{|\[\s*[]{["])', text) or ".json" in path.name.lower()
    rows = _json_rows(text, path) if is_json else _csv_rows(text, path, columns)
    for place, row in rows:
        yield place, {name.strip().lower(): value for name, value in row.items()} if isinstance(row, dict) else row


def _json_rows(text: str, path: Path) -> Rows:
    """Yields the items of one array, or else the value of each line."""
    try:
        whole = json.loads(text)
    except (ValueError, RecursionError) as error:
        if re.match(r"\s*\[", text) and getattr(error, "msg", None) != "Extra data":
            raise UsageError(f"{path}, line {getattr(error, 'lineno', 1)}: {_not_json(error)}") from None
    else:
        yield from (
            ((f"item {x}", row) for x, row in enumerate(whole, 1)) if isinstance(whole, list) else [("line 1", whole)]
        )
        return
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                yield f"line {number}", json.loads(line.rstrip(", \t"))
        except (ValueError, RecursionError) as error:
            yield f"line {number}", UsageError(f"{_not_json(error)} JSONL has one whole row on each line.")


def _not_json(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"This is not valid JSON ({error.msg})."
    if isinstance(error, RecursionError):
        return f"This JSON is nested over the limit of about {sys.getrecursionlimit():,} levels."
    return f"This JSON has a number that is over the limit of {sys.get_int_max_str_digits():,} digits."


def _csv_rows(text: str, path: Path, columns: Sequence[str]) -> Rows:
    csv.field_size_limit(MAX_UNPACKED_BYTES)
    lines = text.split("\n", _PREAMBLE_ROWS)[:_PREAMBLE_ROWS]
    for above, line in enumerate(lines):
        header, commented = re.subn(r"^\s*#\s*(?=\w)", "", line)
        delimiter = next((x for x in ",;\t|" if x in header and set(columns) & set(_names(header, x))), None)
        names = _names(header, delimiter)
        # Spaces also separate the words of a title, so such a line must have all the names, or be one of them.
        if delimiter or set(columns) <= set(names) or header.strip(' "').lower() in columns:
            if any(x.strip() and not x.startswith("#") for x in lines[:above]):
                logger.warning("%s: left out the %d lines above the header.", path, above)
            body = "".join(text.split("\n", above + 1)[above + 1 :])
            if "p_first" in names and (commented or not delimiter or _SCIENTIFIC.match(body)):
                body, delimiter = _from_savetxt(body)
                header = delimiter.join(names)
            return _cells(f"{header}\n{body}", delimiter or ",", above, path)
    advice = ""
    if "p_first" in columns and re.fullmatch(r"(?:[-+.,;e\d\s]|nan)+", lines[0]):
        advice = " The columns of labels must be named, as by numpy.savetxt(..., header='first second p_first')."
    raise UsageError(f"{path} is neither JSON nor a table with a header that names {' or '.join(columns[:2])}.{advice}")


def _names(header: str, delimiter: str | None) -> list[str]:
    return list(map(_name, header.split(delimiter)))


def _name(cell: str) -> str:
    """Returns a column's name, without the "# " of `numpy.savetxt`, which other programs keep when they save."""
    return cell.strip(' "').lower().removeprefix("# ")


def _from_savetxt(body: str) -> tuple[str, str]:
    """Returns rows that `numpy.savetxt` has written as CSV, with its delimiter.

    Such rows may have comments between them, spaces between their cells, and another delimiter than their header.
    Their empty cells are NaN, and a point never separates thousands.
    """
    lines = ["" if line.lstrip().startswith("#") else line for line in body.split("\n")]
    first = next(filter(str.strip, lines), "")
    delimiter = next((x for x in ";\t|," if x in first), None)
    rows = ([re.sub(r"^\s*nan\s*$|(?<=\d)\.0+\s*$", "", cell) for cell in line.split(delimiter)] for line in lines)
    return "\n".join(map((delimiter or "\t").join, rows)), delimiter or "\t"


def _cells(text: str, delimiter: str, above: int, path: Path) -> Rows:
    header = text[: text.find("\n")]
    # A reply's leading space matters, so spaces go only where the header shows them to be the file's style.
    padded = 0 < header.count(delimiter) == header.count(f"{delimiter} ")
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True, skipinitialspace=padded)
    names = list(map(_name, next(reader)))
    for name in {name for name in names if name and names.count(name) > 1}:
        raise UsageError(f"{path}, line {above + 1}: The header names '{name}' twice.")
    line = above + reader.line_num + 1
    try:
        for cells in reader:
            if any(map(str.strip, cells[len(names) :])) or (len(cells) < len(names) and any(map(str.strip, cells))):
                yield f"line {line}", UsageError(f"It has {len(cells)} cells, but the header has {len(names)}.")
            elif any(map(str.strip, cells)) and [cell.strip().lower() for cell in cells] != names:
                yield f"line {line}", {name: cell or None for name, cell in zip(names, cells, strict=False)}
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise UsageError(f"{path}, line {line}: The quotes do not match ({error}).") from None
