"""A run's directory: choosing it, claiming it, and reading it back."""

import errno
import json
import re
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

from omegaconf import OmegaConf

from prefrl.errors import UsageError
from prefrl.runs.lock import locked
from prefrl.storage import check_format, remove_partial_files, write_text
from prefrl.targets import Config, plain

CONFIG_FILE = "config.yaml"
METRICS_FILE = "metrics.jsonl"
SUMMARY_FILE = "summary.json"
RUN_FORMAT = {"format": "prefrl-run", "version": 1}
"""Heads the config and the summary, and covers the metrics beside them."""

MAY_CHANGE = (
    "run_dir",
    "device",
    "precision",
    "threads",
    "progress",
    "checkpoint.keep",
    "checkpoint.seconds",
    "rollouts.address",
    *(
        f"teacher.{name}"
        for name in ["instructions", "lead", "overlap", "lease_seconds", "host", "port", "replay", "cameras"]
    ),
)
_MAY_GROW = ("steps", "labels")
_ADDED = {"agent.overlap": False, "overflow": "error", "bad_rows": "error"}
"""Settings that earlier runs lack, with the value that describes how those ran."""


def plays_text(config: Config) -> bool:
    return "reply_tokens" in config.get("env", {})


def task_name(config: Config) -> str:
    env = config.get("env", {})
    return str(env.get("game") or env.get("id") or env.get("name") or "run")


def choose_directory(config: Config, name: str) -> Path:
    """A writable place that holds this run or none. Nothing is created yet."""
    run_dir = config["run_dir"]
    if run_dir is None:
        stem = re.sub(r"[^a-z0-9]+", "-", name.lower())
        run_dir = Path("runs", f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}")
    path = Path(str(run_dir)).expanduser()
    try:
        _extends(path, config)
        tempfile.TemporaryFile(dir=next(p for p in (path, *path.absolute().parents) if p.exists())).close()
    except OSError as error:
        raise _unwritable(path, error) from None
    return path


@contextmanager
def claimed(path: Path, config: Config) -> Iterator[None]:
    """Locks the directory and writes the config. A larger budget makes a finished run unfinished."""
    with ExitStack() as stack:
        try:
            path.mkdir(parents=True, exist_ok=True)
            stack.enter_context(locked(path))
            remove_partial_files(path)
            if _extends(path, config):
                (path / SUMMARY_FILE).unlink(missing_ok=True)
            if not (path / SUMMARY_FILE).exists():
                write_text(path / CONFIG_FILE, OmegaConf.to_yaml({**RUN_FORMAT, **plain(config), "run_dir": str(path)}))
        except OSError as error:
            raise _unwritable(path, error) from None
        yield


def write_summary(path: Path, figures: Mapping[str, Any]) -> dict[str, Any]:
    summary = {**RUN_FORMAT, **figures}
    write_text(path / SUMMARY_FILE, json.dumps(summary, indent=2, allow_nan=False) + "\n")
    return summary


def read_summary(run_dir: Path) -> dict[str, Any] | None:
    """None unless the run has finished."""
    path = run_dir / SUMMARY_FILE
    try:
        summary = json.loads(path.read_text())
    except (FileNotFoundError, json.JSONDecodeError):
        return None
    check_format(path, summary, "run", 1)
    return summary


def read_metrics(run_dir: Path) -> list[dict[str, Any]]:
    """A dict per round. A killed run may have left half a line, or no file."""
    rounds = []
    with suppress(FileNotFoundError, json.JSONDecodeError):
        for line in (run_dir / METRICS_FILE).read_text().splitlines():
            rounds.append(json.loads(line))
    return rounds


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


def _extends(path: Path, config: Config) -> bool:
    """Whether `config` asks for more than the run in `path` did. Refuses one that is another run."""
    if not (path / CONFIG_FILE).exists():
        if (path / SUMMARY_FILE).exists():
            _refuse(path, f"it has a {SUMMARY_FILE} but no {CONFIG_FILE}")
        return True
    old, new = leaves(read_config(path)), leaves(plain(config))
    if ("data" in old) != ("data" in new):
        _refuse(path, f"it comes from prefrl {'fit' if 'data' in old else 'train'}")
    old = {key: value for key, value in _ADDED.items() if key in new} | old
    changed = [key for key in {**old, **new} if old.get(key) != new.get(key) and key not in MAY_CHANGE]
    refused = [key for key in changed if not (key in _MAY_GROW and new.get(key, 0) > old.get(key, 0))]
    if refused:
        differences = [f"{key} was {old.get(key)} and is now {new.get(key)}" for key in refused]
        _refuse(path, "; ".join(differences[:3]) + (f"; and {len(refused) - 3} more" if refused[3:] else ""))
    if changed == ["labels"] and (path / SUMMARY_FILE).exists():
        raise UsageError(f"The run in {path} has played all its steps. To use more labels, raise steps too.")
    return bool(changed)


def leaves(config: Config, prefix: str = "") -> dict[str, Any]:
    """The values by dotted key."""
    flat: dict[str, Any] = {}
    for name, value in config.items():
        flat |= leaves(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {f"{prefix}{name}": value}
    return flat


def _refuse(path: Path, reason: str) -> NoReturn:
    reuse = f" To train with its labels, add labels_from={path}." if (path / "labels.sqlite").exists() else ""
    raise UsageError(f"run_dir={path} holds another run: {reason}. Choose a new run_dir.{reuse}")


def _unwritable(path: Path, error: OSError) -> UsageError:
    remedy = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Choose another"
    return UsageError(f"Cannot write to run_dir={path} ({error.strerror}). {remedy}.")
