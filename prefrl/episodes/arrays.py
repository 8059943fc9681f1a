"""The arrays of an NPZ or HDF5 file, read a slice at a time."""

import math
import shutil
import struct
import tempfile
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from prefrl.errors import UsageError, missing_extra
from prefrl.feedback.npz import new_npz, open_npz, read_header
from prefrl.formats.storage import replacing

MAX_UNPACKED_BYTES = 64 << 30
"""The most bytes that the compressed arrays of an NPZ file may unpack to, which happens in a temporary file."""
_ZIP_HEADER_BYTES = 30


@dataclass(frozen=True)
class _Mapped:
    """An array in a file. Each slice maps it anew, so that the pages which were read do not stay in memory."""

    file: Any
    offset: int
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype

    def __getitem__(self, rows: Any) -> np.ndarray:
        if not math.prod(self.shape):
            return np.empty(self.shape, self.dtype)[rows]
        whole = np.memmap(self.file, self.dtype, "r", self.offset, self.shape, "F" if self.fortran_order else "C")
        return np.array(whole[rows], order="C")


class NpzArrays:
    def __init__(self, path: Path) -> None:
        self.path, self._unpacked = path, tempfile.TemporaryFile()  # noqa: SIM115 - `close` closes it.
        with open_npz(path) as file:
            size = sum(member.file_size for member in file.infolist() if member.compress_type != zipfile.ZIP_STORED)
            if size > (limit := min(MAX_UNPACKED_BYTES, shutil.disk_usage(tempfile.gettempdir()).free)):
                raise UsageError(
                    f"{path} unpacks to {size:,} bytes, over the limit of {limit:,} for a temporary file. "
                    "Save it without compression, or as HDF5."
                )
            self.arrays: dict[str, Any] = {
                member.filename.removesuffix(".npy"): self._mapped(file, member) for member in file.infolist()
            }
        self._unpacked.flush()

    def write_with(self, changes: Mapping[str, np.ndarray], path: Path) -> None:
        with new_npz(path) as target, open_npz(self.path) as file:
            for name in {**self.arrays, **changes}:
                if name in changes:
                    target.put(name, _like(self.arrays.get(name), changes[name]))
                    continue
                with file.open(f"{name}.npy") as member, target.open(f"{name}.npy", "w", force_zip64=True) as copy:
                    shutil.copyfileobj(member, copy)

    def close(self) -> None:
        self._unpacked.close()

    def _mapped(self, file: zipfile.ZipFile, member: zipfile.ZipInfo) -> _Mapped:
        with file.open(member) as stream:
            shape, fortran_order, dtype = read_header(stream)
            if dtype.hasobject:  # It is never unpickled. A layout refuses it only if it needs that array.
                return _Mapped(None, 0, shape, fortran_order, dtype)
            if math.prod(shape) * dtype.itemsize > member.file_size - stream.tell():
                raise UsageError(f"The array '{member.filename}' of {self.path} is cut off: it claims {shape}.")
            if member.compress_type != zipfile.ZIP_STORED:
                offset = self._unpacked.tell()
                shutil.copyfileobj(stream, self._unpacked)
                return _Mapped(self._unpacked, offset, shape, fortran_order, dtype)
            with self.path.open("rb") as raw:  # The member's own header says how long its name and extras are.
                raw.seek(member.header_offset + _ZIP_HEADER_BYTES - 4)
                offset = member.header_offset + _ZIP_HEADER_BYTES + sum(struct.unpack("<HH", raw.read(4)))
            return _Mapped(self.path, offset + stream.tell(), shape, fortran_order, dtype)


class Hdf5Arrays:
    def __init__(self, path: Path) -> None:
        if not find_spec("h5py"):
            raise missing_extra("An HDF5 file", "offline")
        import h5py

        self.path = path
        self.arrays: dict[str, Any] = {}
        try:
            self._file = h5py.File(path, locking=False)
            self._file.visititems(lambda name, x: self.arrays.update({name: x} if isinstance(x, h5py.Dataset) else {}))
        except (OSError, RuntimeError) as error:
            raise UsageError(f"{path} is cut off or damaged ({error}).") from None

    def write_with(self, changes: Mapping[str, np.ndarray], path: Path) -> None:
        import h5py

        with replacing(path) as partial:
            shutil.copyfile(self.path, partial)
            with h5py.File(partial, "r+", locking=False) as file:
                for name, array in changes.items():
                    replace_dataset(file, name, array)

    def close(self) -> None:
        self._file.close()


Arrays = NpzArrays | Hdf5Arrays


def require_numbers(file: Arrays, name: str) -> None:
    if (dtype := file.arrays[name].dtype).kind not in "biuf":
        advice = f" Save each part of a Dict as an array of its own, such as '{name}/KEY'." * dtype.hasobject
        raise UsageError(f"{file.path}: '{name}' holds {'pickled objects' if advice else dtype}, not numbers.{advice}")


def replace_dataset(group: Any, name: str, array: np.ndarray) -> None:
    """Writes an array into an HDF5 group. One of that name keeps its attributes, and if it can its storage."""
    old = group.get(name)
    if old is not None and old.dtype == _like(old, array).dtype:
        old[...] = array.reshape(old.shape)
        return
    attributes = {} if old is None else dict(old.attrs)
    group.pop(name, None)
    group[name] = _like(old, array)
    group[name].attrs.update(attributes)


def _like(old: Any, array: np.ndarray) -> np.ndarray:
    """Gives an array the shape of the one that it replaces, and its type unless that would round it."""
    if old is None:
        return array
    return array.reshape(old.shape).astype(
        old.dtype if old.dtype.kind == "f" and old.dtype.itemsize > 2 else array.dtype
    )
