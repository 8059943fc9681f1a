"""The rows of one table, or of a folder of shards such as the Hugging Face hub and `datasets` keep."""

import logging
import re
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from prefrl.data.tables import Rows, read_rows
from prefrl.errors import UsageError, missing_extra

logger = logging.getLogger(__name__)

_SHARD = re.compile(r"(?!cache-)[^.].*\.(parquet|arrow|(jsonl|json|csv|tsv)(\.gz)?)", re.IGNORECASE)
_NOT_ROWS = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")
_OTHER_SPLIT = re.compile(r"(^|[/_.-])(test|val|valid|validation|dev|eval)([/_.-]|$)", re.IGNORECASE)


def is_hub_name(location: str) -> bool:
    """Returns whether it is `OWNER/NAME`, perhaps with a subfolder, and names nothing on this machine."""
    shaped = re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*){1,2}", location) and not _SHARD.fullmatch(Path(location).name)
    owner = location.partition("/")[0]
    return bool(shaped) and not (Path(owner).exists() or owner == "runs" or location.endswith((".npz", ".sqlite")))


def shards_in(folder: Path) -> list[Path]:
    files = (x for x in folder.rglob("*") if x.is_file() and _SHARD.fullmatch(x.name) and x.name not in _NOT_ROWS)
    return sorted(x for x in files if not any(part.startswith(".") for part in x.relative_to(folder).parts))


def read_shards(path: Path, columns: Sequence[str]) -> Iterator[tuple[str, Any]]:
    """Yields each row with its place. Of a folder with several splits, those for testing are left out."""
    files = shards_in(path) if path.is_dir() else [path]
    training = [x for x in files if not _OTHER_SPLIT.search(x.relative_to(path).as_posix())] or files
    if others := [x.relative_to(path).as_posix() for x in files if x not in training]:
        logger.warning("%s: these files are not for training, and are left out: %s.", path, ", ".join(others))
    for file in training:
        columnar = file.suffix.lower() in (".parquet", ".arrow") and not _is_pointer(file)
        for number, row in _columnar_rows(file) if columnar else read_rows(file, columns):
            yield f"{file}, {'row' if columnar else 'line'} {number}", row


def _is_pointer(path: Path) -> bool:
    return path.is_file() and path.stat().st_size < 1024 and path.read_bytes().startswith(b"version https://git-lfs")


def _columnar_rows(path: Path) -> Rows:
    if not find_spec("pyarrow"):
        raise missing_extra("Parquet", "text")
    import pyarrow.ipc
    import pyarrow.parquet

    try:
        is_stream = path.suffix.lower() == ".arrow"
        batches = pyarrow.ipc.open_stream(path) if is_stream else pyarrow.parquet.ParquetFile(path).iter_batches(256)
        rows = (row for batch in batches for row in batch.to_pylist())
        yield from enumerate(({name.strip().lower(): value for name, value in row.items()} for row in rows), 1)
    except (OSError, pyarrow.ArrowException) as error:
        raise UsageError(f"Cannot read {path}, which may be cut off or damaged ({error}).") from None
