"""Comparisons as an NPZ file, which NumPy alone can read and write."""

import json
import math
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import IO, Any

import numpy as np

from prefrl.core import PLACES, Comparison, Fragment, Marks, Query, Trajectory, is_share
from prefrl.errors import UsageError
from prefrl.formats import codec
from prefrl.formats.signature import Signature
from prefrl.formats.storage import check_format, replacing

_VERSION = 3
_OPTIONAL: dict[str, Any] = {"p_first": math.nan, "marks": math.nan, "kind": "pairs", "authors": ""}
"""The arrays with a row for each comparison, and what stands in for one that is missing."""


def write_comparisons(path: Path, signature: Signature, comparisons: Iterable[Comparison]) -> int:
    """Writes the comparisons with one fragment in memory at a time, and returns their number."""
    header = {"format": "prefrl-comparisons", "version": _VERSION, "signature": signature.to_json()}
    ids: list[str] = []
    answers: list[tuple[Marks, str, str]] = []
    with new_npz(path) as file:
        for number, comparison in enumerate(comparisons):
            ids.append(comparison.query.id)
            answers.append((comparison.marks or (), comparison.kind, "\n".join(comparison.authors)))
            for side, fragment in zip(PLACES, comparison.query.fragments, strict=False):
                for blob in filter(None, (fragment.public, fragment.privileged)):
                    for name, column in sorted(codec.decode(blob).items()):
                        file.put(f"{number}/{side}/{name}", column)
        file.put("header", np.array(json.dumps(header)))
        file.put("id", np.array(ids, str))
        file.put(
            "p_first", np.array([marks[0] if is_share(marks) else math.nan for marks, _, _ in answers], np.float64)
        )
        others = [() if is_share(marks) else marks for marks, _, _ in answers]
        if width := max(map(len, others), default=0):
            file.put("marks", np.array([[*marks, *[math.nan] * (width - len(marks))] for marks in others], np.float64))
        file.put("kind", np.array([kind for _, kind, _ in answers], str))
        file.put("authors", np.array([authors for _, _, authors in answers], str))
    return len(ids)


class ComparisonFile:
    """Reads an NPZ file of comparisons lazily, and checks each array's claimed size before unpacking it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with open_npz(path) as file:
            names = file.namelist()
            header = json.loads(str(read_array(file, "header"))) if "header.npy" in names else None
            check_format(path, header, "comparisons", _VERSION)
            self.signature = Signature.from_json(header["signature"])  # type: ignore[index]
            self._ids = read_array(file, "id").astype(str)
            if not {"p_first.npy", "marks.npy"} & set(names):
                raise UsageError(f"{path} has neither the array 'p_first' nor 'marks'.")
            self._answers: dict[str, np.ndarray] = {}
            for name, usual in _OPTIONAL.items():
                array = read_array(file, name) if f"{name}.npy" in names else np.array([usual] * self._ids.size)
                self._answers[name] = array.astype(str if isinstance(usual, str) else float)
                if self._ids.ndim != 1 or array.shape[:1] != self._ids.shape or array.ndim > 1 + (name == "marks"):
                    raise UsageError(f"{path} has ids of shape {self._ids.shape}, but {name} {array.shape}.")
        for query_id, count in Counter(self._ids.tolist()).most_common(1):
            if count > 1:
                raise UsageError(f"{path} has the id {query_id!r} {count} times. Ids must be unique.")
        self._columns = defaultdict(list)
        for name in names:
            if name.count("/") >= 2:
                number, side, column = name.removesuffix(".npy").split("/", 2)
                self._columns[f"{number}/{side}"].append(column)
        self._sides = [
            [*takewhile(self._columns.__contains__, (f"{number}/{side}" for side in PLACES))]
            for number in range(len(self._ids))
        ]
        if not all(self._sides) or sum(map(len, self._sides)) != len(self._columns):
            raise UsageError(f"{path} has {len(self._ids)} labels but {len(self._columns)} fragments.")

    def __iter__(self) -> Iterator[Comparison]:
        rows = zip(
            self._ids.tolist(), self._sides, *(column.tolist() for column in self._answers.values()), strict=True
        )
        with open_npz(self.path) as file:
            for number, (query_id, sides, p_first, marks, kind, authors) in enumerate(rows):
                try:
                    given = [x for x in np.ravel(marks).tolist() if not math.isnan(x)]
                    if not math.isnan(p_first) and (given or len(sides) != 2):
                        raise UsageError(f"'p_first' is for two fragments and no 'marks'; here are {len(sides)}.")
                    query = Query.of((self._fragment(file, side) for side in sides), query_id)
                    yield Comparison(
                        query, (given or None) if math.isnan(p_first) else p_first, kind, authors.splitlines()
                    )
                except UsageError as error:
                    raise UsageError(f"{self.path}, comparison {number}: {error}") from None

    def _fragment(self, file: zipfile.ZipFile, prefix: str) -> Fragment:
        codec.check_size(sum(file.getinfo(f"{prefix}/{name}.npy").file_size for name in self._columns[prefix]))
        columns = {name: read_array(file, f"{prefix}/{name}") for name in self._columns[prefix]}
        if "action" not in columns:
            raise UsageError(f"There is no array '{prefix}/action'.")
        return Fragment.copy_of(Trajectory.from_arrays(columns))


class NpzWriter(zipfile.ZipFile):
    def put(self, name: str, array: np.ndarray) -> None:
        with self.open(f"{name}.npy", "w", force_zip64=True) as member:
            np.lib.format.write_array(member, array, allow_pickle=False)


@contextmanager
def new_npz(path: Path) -> Iterator[NpzWriter]:
    with replacing(path) as partial, NpzWriter(partial, "w", zipfile.ZIP_DEFLATED) as file:
        yield file


@contextmanager
def open_npz(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as file:
            yield file
    except UsageError:
        raise
    except PermissionError as error:
        raise UsageError(f"Cannot read {path} ({error.strerror}).") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, RuntimeError, TypeError, ValueError) as error:
        raise UsageError(f"{path} is cut off, damaged or not the expected NPZ file ({error}).") from error


def read_header(member: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Returns an array's shape, whether it is in Fortran order, and its type."""
    major, _ = np.lib.format.read_magic(member)
    return (np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0)(member)


def read_array(file: zipfile.ZipFile, name: str) -> np.ndarray:
    with file.open(f"{name}.npy") as member:
        shape, _, dtype = read_header(member)
        codec.check_size(math.prod(shape) * dtype.itemsize, f"The array '{name}' of {file.filename}")
        member.seek(0)
        return np.lib.format.read_array(member, allow_pickle=False)
