"""The rows of one table, or of a folder of shards such as the Hugging Face hub and `datasets` keep."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from prefrl.errors import UsageError, missing_extra
from prefrl.formats.tables import Rows, read_rows

logger = logging.getLogger(__name__)

_ENDINGS = r"parquet|arrow|(jsonl|json|csv|tsv)(\.gz)?"
_SHARD = re.compile(rf"(?!cache-)[^.].*\.({_ENDINGS})", re.IGNORECASE)
_NOT_ROWS = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")
_WORD = r"(?<![a-z])(?:{})(?:set|data|split)?(?![a-z])"
_HELD_OUT = re.compile(_WORD.format("tests?|testing|val|valid|validation|dev|eval|evaluation|hold.?out|held.?out"))
_TRAINING = re.compile(_WORD.format("train|training"))
_NUMBERED = re.compile(r"-\d+-of-\d+.*")


def is_hub_name(location: str) -> bool:
    """Returns whether it is `OWNER/NAME`, perhaps with a subfolder, and names nothing on this machine."""
    shaped = re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*){1,2}", location) and not _SHARD.fullmatch(Path(location).name)
    owner = location.partition("/")[0]
    return bool(shaped) and not (Path(owner).exists() or owner == "runs" or location.endswith((".npz", ".sqlite")))


def shards_in(folder: Path) -> list[Path]:
    files = (x for x in folder.rglob("*") if x.is_file() and _SHARD.fullmatch(x.name) and x.name not in _NOT_ROWS)
    shown = (x for x in files if not any(part.startswith(".") for part in x.relative_to(folder).parts))
    return sorted(x for x in shown if not (x.parent / "lock").exists())  # The folder may hold the run's own.


def _split_of(shard: Path) -> str:
    """Names a shard's split by its folder and, if that is numbered or names a split, by its own name too."""
    stem = re.sub(rf"\.({_ENDINGS})$", "", shard.name, flags=re.IGNORECASE)
    is_named = _NUMBERED.search(stem) or _TRAINING.search(stem.lower()) or _HELD_OUT.search(stem.lower())
    name = re.sub(r"[-_.]?(part[-_]?)?\d+$", "", _NUMBERED.sub("", stem)) if is_named else ""
    folders = [x for x in shard.parent.parts if "=" not in x or x.lower().startswith("split=")]  # Or partitions.
    return "/".join([*folders, *[name] * (name not in ("", "data"))]) or "."


def shards_of_split(folder: Path, wanted: str | None) -> list[Path]:
    """Returns the shards of the split that is `wanted`, by its name or a part of it, or else of that for training."""
    splits: dict[str, list[Path]] = defaultdict(list)
    for shard in shards_in(folder):
        splits[_split_of(shard.relative_to(folder))].append(shard)
    if loose := splits.pop(".", None):
        splits[loose[0].name.partition(".")[0] + " and the other files" * len(loose[1:2])] = loose
    others = [name for name in splits if not _HELD_OUT.search(name.lower())]
    if wanted in splits:
        chosen = [wanted]
    elif wanted:
        chosen = [name for name in splits if f"/{wanted.strip('/')}/".lower() in f"/{name}/".lower()]
        chosen = [name for name in chosen if name in others] or chosen
    else:
        chosen = [name for name in others if _TRAINING.search(name.lower())] or others or list(splits)
    if not chosen or (chosen[1:] and not wanted):
        problem = f"no split '{wanted}'" if wanted else "several splits that may be for training"
        raise UsageError(f"{folder} has {problem}. Give one file or folder, or split=NAME, from: {', '.join(splits)}.")
    if len(splits) > 1:
        left_out = ", ".join(name for name in splits if name not in chosen) or "none"
        logger.warning("%s: reading the split %s. Left out: %s.", folder, " and ".join(chosen), left_out)
    return [shard for name in chosen for shard in splits[name]]


def read_shards(path: Path, columns: Sequence[str], split: str | None = None) -> Iterator[tuple[str, Any]]:
    """Yields each row with its place. Of a folder, one split is read."""
    if split and not path.is_dir():
        raise UsageError(f"split={split} chooses among the files of a folder, but {path} is one file.")
    for file in shards_of_split(path, split) if path.is_dir() else [path]:
        columnar = file.suffix.lower() in (".parquet", ".arrow") and not _is_pointer(file)
        for place, row in _columnar_rows(file) if columnar else read_rows(file, columns):
            yield f"{file}, {place}", row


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
        for number, row in enumerate(rows, 1):
            yield f"row {number}", {name.strip().lower(): value for name, value in row.items()}
    except (OSError, pyarrow.ArrowException) as error:
        raise UsageError(f"Cannot read {path}, which may be cut off or damaged ({error}).") from None
