"""Notices when a file that a run reads has changed since the run began."""

import hashlib
import logging
import os
from collections.abc import Mapping
from pathlib import Path

from prefrl.config.keys import INPUT_KEYS, leaves
from prefrl.config.sections import RunSettings
from prefrl.episodes.layout import minari_data
from prefrl.errors import UsageError
from prefrl.feedback.archive import ARCHIVE_FILE
from prefrl.formats.shards import shards_in
from prefrl.runs.directory import CONFIG_FILE, read_summary

logger = logging.getLogger(__name__)


def fingerprints(settings: RunSettings) -> dict[str, str]:
    """Returns, by key, the SHA-256 of each input that exists."""
    return {key: _fingerprint(files) for key, files in _files(settings).items()}


def check_inputs(settings: RunSettings, run_dir: Path, recorded: Mapping[str, str]) -> dict[str, str]:
    """Refuses a finished fit whose data has changed, and warns of any other change. Returns the new fingerprints."""
    present, values = {}, leaves(settings.as_dict())
    for key, files in _files(settings).items():
        path, present[key] = values[key], _fingerprint(files)
        if recorded.get(key, present[key]) != present[key]:
            if key in ("data", "episodes") and read_summary(run_dir):
                raise UsageError(
                    f"{key}={path} has changed since the model in {run_dir} was fitted. Choose a new run_dir."
                )
            logger.warning("%s=%s has changed since the run in %s began.", key, path, run_dir)
    return {**recorded, **present}


def _files(settings: RunSettings) -> dict[str, list[Path]]:
    """Returns, by key, the files of each input that exists."""
    named = {key: str(value) for key, value in leaves(settings.as_dict()).items() if key in INPUT_KEYS and value}
    return {key: files for key, value in named.items() if (files := _files_at(key, value))}


def _files_at(key: str, location: str) -> list[Path]:
    path = Path(location).expanduser()
    if key in ("episodes", "demos", "queries_from") and not path.is_file():
        folder = minari_data(path, location)
        return sorted(filter(Path.is_file, folder.rglob("*"))) if folder else []
    inside = path / {"reward.path": "reward.safetensors", "agent.init": "agent.safetensors"}.get(key, ARCHIVE_FILE)
    if not path.is_dir() or inside.is_file() or (path / CONFIG_FILE).exists():
        return list(filter(Path.is_file, (path, inside)))
    return sorted(filter(Path.is_file, path.glob("[!.]*"))) if key == "reward.path" else shards_in(path)


def _fingerprint(files: list[Path]) -> str:
    """Returns the SHA-256 of the files. For several, it covers their names too, which say what split each is in."""
    if not files[1:]:
        return _digest(files[0])
    home = os.path.commonpath(files)
    return hashlib.sha256(repr([(x.relative_to(home).as_posix(), _digest(x)) for x in files]).encode()).hexdigest()


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    try:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    except OSError as error:
        raise UsageError(f"Cannot read {path} ({error.strerror}).") from None
    return digest.hexdigest()
