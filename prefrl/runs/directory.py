"""A run's directory: choosing it, claiming it, and reading its config back."""

import json
import re
import tempfile
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from prefrl.errors import UsageError
from prefrl.storage import check_format, write_text
from prefrl.targets import plain

CONFIG_FILE = "config.yaml"
METRICS_FILE = "metrics.jsonl"
SUMMARY_FILE = "summary.json"
RUN_FORMAT = {"format": "prefrl-run", "version": 1}
"""Heads the config and the summary, and covers the metrics beside them."""


def choose_directory(run_dir: str | Path | None, name: str) -> Path:
    """A writable place with no run in it. Nothing is created yet."""
    if run_dir is None:
        stem = re.sub(r"[^a-z0-9]+", "-", name.lower())
        run_dir = Path("runs", f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}")
    path = Path(str(run_dir)).expanduser()
    try:
        if (path / CONFIG_FILE).exists():
            raise _taken(path)
        tempfile.TemporaryFile(dir=next(p for p in (path, *path.absolute().parents) if p.exists())).close()
    except OSError as error:
        raise _unwritable(path, error) from None
    return path


def claim_directory(path: Path, config: Mapping[str, Any]) -> None:
    """Writes the config. Of two jobs that want one directory, only the first gets it."""
    text = OmegaConf.to_yaml({**RUN_FORMAT, **plain(config), "run_dir": str(path)})
    try:
        path.mkdir(parents=True, exist_ok=True)
        (path / CONFIG_FILE).touch(exist_ok=False)
        write_text(path / CONFIG_FILE, text)
    except OSError as error:
        raise (_taken(path) if (path / CONFIG_FILE).exists() else _unwritable(path, error)) from None


def write_summary(path: Path, figures: Mapping[str, Any]) -> dict[str, Any]:
    summary = {**RUN_FORMAT, **figures}
    write_text(path / SUMMARY_FILE, json.dumps(summary, indent=2, allow_nan=False) + "\n")
    return summary


def read_config(run_dir: Path) -> dict[str, Any]:
    path = run_dir / CONFIG_FILE
    if not path.is_file():
        raise UsageError(f"{run_dir} is not a run directory: it has no {CONFIG_FILE}.")
    try:
        config: Any = OmegaConf.to_container(OmegaConf.load(path))
    except Exception as error:  # OmegaConf passes on whatever its parser raises.
        raise UsageError(f"{path} is damaged: {error}") from error
    check_format(path, config, "run", 1)
    return {key: value for key, value in config.items() if key not in RUN_FORMAT}


def _taken(path: Path) -> UsageError:
    return UsageError(f"run_dir={path} already holds a run. Choose another; labels_from={path} would reuse its labels.")


def _unwritable(path: Path, error: OSError) -> UsageError:
    return UsageError(f"Cannot write to run_dir={path} ({error.strerror}). Choose another.")
