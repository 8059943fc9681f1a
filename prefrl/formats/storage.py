"""Atomic writes, and versioned files of weights."""

import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError, safe_open

from prefrl.errors import TrainingError, UsageError
from prefrl.formats.migration import with_present_paths, with_present_weights

if TYPE_CHECKING:
    import torch

AGENT_FILE = "agent.safetensors"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to. `path` keeps its old content unless the block succeeds."""
    partial = path.with_name(f".partial-{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        partial.touch()
    except OSError as error:
        raise UsageError(f"Cannot write {path} ({error.strerror}).") from None
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(directory: Path) -> None:
    """Removes what a killed writer left, and nothing else. safetensors adds a temporary file of its own."""
    for path in [*directory.glob(".partial-*"), *directory.glob("checkpoints/.*")]:
        if re.fullmatch(r"\.partial-([0-9a-f]{8}\..+|[a-z0-9_]{8})|\.tmp[A-Za-z0-9]{6}", path.name):
            # NFS keeps a file that is still open elsewhere, as .nfs*, and its folder cannot go yet.
            shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)


def require_locks(folder: Path) -> None:
    """Refuses a file system that has none of the locks with which SQLite guards the labels."""
    with suppress(ImportError, OSError), tempfile.TemporaryFile(dir=folder) as file:
        import fcntl

        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            raise UsageError(
                f"The file system of {folder} has no locks ({error.strerror}), which the label archive needs. Have it "
                "mounted with them (Lustre: -o flock or localflock; NFS: without nolock), or use a local disk."
            ) from None


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def check_format(path: Path, header: Any, kind: str, newest: int) -> None:
    """Refuses a file unless its header says that it holds `kind`, in a version that we can read."""
    if not isinstance(header, Mapping) or header.get("format") != f"prefrl-{kind}":
        raise UsageError(f"{path} is not a prefrl {kind} file.")
    version = header.get("version")
    if not isinstance(version, int) or not 1 <= version <= newest:
        raise UsageError(
            f"{path} has version {version} of the {kind} format; this prefrl reads up to version {newest}. "
            "Upgrade prefrl."
        )


def check_finite(weights: Mapping[str, "torch.Tensor"], owner: str) -> None:
    for name, tensor in weights.items():
        if tensor.is_floating_point() and not tensor.is_meta and tensor.isnan().any():
            raise TrainingError(f"The {owner}'s weights ({name}) became NaN. Try a lower learning rate.")


def save_weights(
    path: Path, kind: str, version: int, header: Mapping[str, Any], weights: Mapping[str, "torch.Tensor"]
) -> None:
    from safetensors.torch import save

    check_finite(weights, kind)
    # Copies, because safetensors refuses layers that are shared or channels-last.
    plain = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in weights.items()}
    metadata = {"prefrl": json.dumps({"format": f"prefrl-{kind}", "version": version, **header})}
    with replacing(path) as partial:
        partial.write_bytes(save(plain, metadata))


def load_weights(path: Path, kinds: Sequence[str], newest: int) -> tuple[dict[str, Any], dict[str, "torch.Tensor"]]:
    """Returns the header and the tensors of a file that has one of these formats."""
    if not path.is_file():
        raise UsageError(f"There is no saved {kinds[0]} at {path}.")
    try:
        with safe_open(path, framework="pt") as file:
            header = json.loads((file.metadata() or {}).get("prefrl", "null"))
            kind = next((x for x in kinds if isinstance(header, dict) and header.get("format") == f"prefrl-{x}"), None)
            check_format(path, header, kind or kinds[0], newest)
            names, is_old = file.keys(), kind == "reward" and header["version"] < newest
            weights = {name: file.get_tensor(name) for name in names}
            return with_present_paths(header), with_present_weights(weights) if is_old else weights
    except (SafetensorError, json.JSONDecodeError) as error:
        raise UsageError(f"{path} is cut off or damaged ({error}).") from error
