"""Comparisons as an NPZ file, which NumPy alone can read and write."""

import json
import math
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from prefrl.core import Comparison, Fragment, Query, Trajectory
from prefrl.errors import UsageError
from prefrl.formats import codec
from prefrl.formats.signature import Signature
from prefrl.formats.storage import check_format, replacing

_VERSION = 2


def write_comparisons(path: Path, signature: Signature, comparisons: Iterable[Comparison]) -> int:
    """Streams them out, one fragment in memory at a time, and returns how many there were."""
    header = {"format": "prefrl-comparisons", "version": _VERSION, "signature": signature.to_json()}
    ids: list[str] = []
    labels: list[float] = []
    with new_npz(path) as file:
        for number, comparison in enumerate(comparisons):
            ids.append(comparison.query.id)
            labels.append(math.nan if comparison.p_first is None else comparison.p_first)
            for side, fragment in (("first", comparison.query.first), ("second", comparison.query.second)):
                for blob in filter(None, (fragment.public, fragment.privileged)):
                    for name, column in sorted(codec.decode(blob).items()):
                        file.put(f"{number}/{side}/{name}", column)
        file.put("header", np.array(json.dumps(header)))
        file.put("id", np.array(ids, str))
        file.put("p_first", np.array(labels, np.float64))
    return len(ids)


class ComparisonFile:
    """Reads lazily, and checks each array's claimed size before unpacking it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with open_npz(path) as file:
            names = file.namelist()
            header = json.loads(str(read_array(file, "header"))) if "header.npy" in names else None
            check_format(path, header, "comparisons", _VERSION)
            self.signature = Signature.from_json(header["signature"])  # type: ignore[index]
            self._labels = read_array(file, "p_first").astype(float)
            self._ids = read_array(file, "id").astype(str)
        if self._labels.ndim != 1 or self._labels.shape != self._ids.shape:
            raise UsageError(f"{path} has ids of shape {self._ids.shape}, but p_first {self._labels.shape}.")
        for query_id, count in Counter(self._ids.tolist()).most_common(1):
            if count > 1:
                raise UsageError(f"{path} has the id {query_id!r} {count} times. Ids must be unique.")
        self._columns = defaultdict(list)
        for name in names:
            if name.count("/") >= 2:
                number, side, column = name.removesuffix(".npy").split("/", 2)
                self._columns[f"{number}/{side}"].append(column)
        if len(self._columns) != 2 * len(self._ids):
            raise UsageError(f"{path} has {len(self._ids)} labels but {len(self._columns)} fragments.")

    def __iter__(self) -> Iterator[Comparison]:
        with open_npz(self.path) as file:
            for number, (query_id, label) in enumerate(zip(self._ids, self._labels.tolist(), strict=True)):
                try:
                    first, second = (self._fragment(file, f"{number}/{side}") for side in ("first", "second"))
                    yield Comparison(Query(first, second, str(query_id)), None if math.isnan(label) else label)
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
