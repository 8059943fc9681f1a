"""Turns named arrays into bytes and back. They are stored as safetensors inside one zstd frame.

Overlapping frame stacks repeat whole frames, which zstd finds without knowing about images.
"""

from collections.abc import Mapping

import numpy as np
import safetensors.numpy
import zstandard
from safetensors import SafetensorError

from prefrl.errors import UsageError

MAX_UNPACKED_BYTES = 1 << 30
"""The most that one fragment may unpack to, so that a damaged file cannot exhaust memory."""


def encode(arrays: Mapping[str, np.ndarray]) -> bytes:
    plain = safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})
    check_size(len(plain))
    # The compressor returns its worst-case buffer with a shorter length; a copy lets that go.
    return bytes(memoryview(zstandard.ZstdCompressor(write_checksum=True).compress(plain)))


def decode(blob: bytes) -> dict[str, np.ndarray]:
    """Returns the named arrays, which are read-only."""
    try:
        check_size(zstandard.frame_content_size(blob))
        arrays = safetensors.numpy.load(zstandard.decompress(blob))
    except (zstandard.ZstdError, SafetensorError) as error:
        raise UsageError(f"A fragment is damaged ({error}).") from error
    for array in arrays.values():
        array.flags.writeable = False
    return arrays


def check_size(unpacked_bytes: int, subject: str = "A fragment") -> None:
    if unpacked_bytes > MAX_UNPACKED_BYTES:
        raise UsageError(f"{subject} unpacks to {unpacked_bytes:,} bytes, over the limit of {MAX_UNPACKED_BYTES:,}.")
