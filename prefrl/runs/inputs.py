"""Notices when a file that a run reads has changed since the run began."""

import hashlib
import logging
from collections.abc import Mapping
from pathlib import Path

from prefrl.config.keys import INPUT_KEYS, leaves
from prefrl.config.sections import RunSettings
from prefrl.errors import UsageError
from prefrl.runs.directory import CONFIG_FILE, read_summary

logger = logging.getLogger(__name__)


def fingerprints(settings: RunSettings) -> dict[str, str]:
    """Returns, by key, the SHA-256 of each input that exists."""
    return {key: _digest(path) for key, path in _files(settings).items()}


def check_inputs(settings: RunSettings, run_dir: Path, recorded: Mapping[str, str]) -> dict[str, str]:
    """Refuses a finished fit whose data has changed, and warns of any other change. Returns the new fingerprints."""
    present, began = fingerprints(settings), (run_dir / CONFIG_FILE).stat().st_mtime
    for key, path in _files(settings).items():
        if key not in recorded:
            if path.stat().st_mtime > began:
                logger.warning("%s=%s is newer than the run in %s, and may have changed since.", key, path, run_dir)
        elif recorded[key] != present[key]:
            if key in ("data", "episodes") and read_summary(run_dir):
                raise UsageError(
                    f"{key}={path} has changed since the model in {run_dir} was fitted. Choose a new run_dir."
                )
            logger.warning("%s=%s has changed since the run in %s began.", key, path, run_dir)
    return {**recorded, **present}


def _files(settings: RunSettings) -> dict[str, Path]:
    named = {key: value for key, value in leaves(settings.as_dict()).items() if key in INPUT_KEYS and value}
    paths = {key: Path(str(value)).expanduser() for key, value in named.items()}
    inside = {key: "reward.safetensors" if key == "reward.path" else "labels.sqlite" for key in paths}
    paths = {key: path / inside[key] if path.is_dir() else path for key, path in paths.items()}
    return {key: path for key, path in paths.items() if path.is_file()}


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    try:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    except OSError as error:
        raise UsageError(f"Cannot read {path} ({error.strerror}).") from None
    return digest.hexdigest()
