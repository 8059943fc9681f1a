"""A run's directory: its files, and how it is claimed and read back."""

import errno
import json
import os
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from prefrl.config.keys import without
from prefrl.config.sections import FitSettings, RunSettings, TrainSettings, settings_of
from prefrl.errors import UsageError
from prefrl.formats.migration import run_from_1, run_from_2, run_from_3, run_from_4, run_from_5
from prefrl.formats.storage import check_format, remove_partial_files, require_locks, write_text
from prefrl.runs.lock import foreign_lock_files, locked
from prefrl.targets import plain

CONFIG_FILE = "config.yaml"
METRICS_FILE = "metrics.jsonl"
SUMMARY_FILE = "summary.json"
_VERSION = 6
RUN_FORMAT = {"format": "prefrl-run", "version": _VERSION}
"""This heads the config and the summary, and covers the metrics beside them."""
STAGES_FOLDER = "stages"
JUDGING_FOLDER = "judging"
_MODELS = ("agent.safetensors", "reward.safetensors", "wrappers.safetensors", "probe.json", "policy")
"""A stage starts with its parent's copies of these, so that the run always has an agent."""
_RECORDS = (SUMMARY_FILE, METRICS_FILE, "labels.sqlite", "checkpoints", "clips", JUDGING_FOLDER)
"""These belong to one stage alone."""
_WRITTEN = (*_RECORDS, *_MODELS, "page.json", STAGES_FOLDER)
"""The names that a run replaces or deletes from."""


@dataclass(frozen=True)
class Origin:
    """How a run was started. It is stored in the config, under the key `origin`."""

    choices: dict[str, str]
    """The option of each group."""
    inputs: dict[str, str]
    """The SHA-256 of each file that the run reads, by the key of its setting."""
    objects: list[str]
    """The keys whose values were Python objects that their import path cannot rebuild."""
    working_dir: str | None
    """The folder from which the run was started, relative to the run's own."""
    id: str
    """A random string that tells this run from another that has the same path on another host."""
    typed: list[str]
    """The groups and keys that the user gave, by which a report names the run."""
    stage: int = 1
    """The number of this stage. `prefrl teach` adds those after the first."""
    parent: int | None = None
    """The number of the stage whose agent and answers this one has started from."""
    earlier_steps: int = 0
    """The steps that the agent had played by then."""


def task_name(config: Mapping[str, Any]) -> str:
    env = config.get("env", {})
    if name := env.get("game") or env.get("id") or env.get("task") or env.get("name") or env.get("factory"):
        return str(plain(name))
    return Path(config["episodes"]).name if config.get("episodes") else "fit" if "data" in config else "run"


def choose_directory(run_dir: str | None, name: str) -> Path:
    """Returns a writable place that holds a run, or nothing that a run would harm. Nothing is created yet."""
    stem = re.sub(r"[^a-z0-9]+", "-", name.lower())
    path = Path(run_dir or f"runs/{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}").expanduser()
    try:
        if path.is_dir() and not (path / CONFIG_FILE).exists():
            taken = [x for x in map(path.joinpath, _WRITTEN) if x.exists() and (x.is_file() or any(x.iterdir()))]
            if taken := taken + foreign_lock_files(path):
                raise UsageError(
                    f"run_dir={path} is not a run, as it has no {CONFIG_FILE}, and a run would overwrite its "
                    f"{', '.join(x.name for x in taken)}. Choose a new run_dir."
                )
        nearest = next(p for p in (path, *path.absolute().parents) if p.exists())
        tempfile.TemporaryFile(dir=nearest).close()
        require_locks(nearest)
    except OSError as error:
        raise _unwritable(path, error) from None
    return path


@contextmanager
def claimed(path: Path) -> Iterator[None]:
    """Creates the directory and locks it."""
    with ExitStack() as stack:
        try:
            path.mkdir(parents=True, exist_ok=True)
            stack.enter_context(locked(path))
            remove_partial_files(path)
        except OSError as error:
            raise _unwritable(path, error) from None
        yield


def write_config(path: Path, settings: RunSettings, origin: Origin) -> None:
    content = {**RUN_FORMAT, **plain(settings), "run_dir": str(path), "origin": asdict(origin)}
    try:
        write_text(path / CONFIG_FILE, yaml.safe_dump(content, sort_keys=False, allow_unicode=True))
    except OSError as error:
        raise _unwritable(path, error) from None


def write_summary(path: Path, figures: Mapping[str, Any]) -> dict[str, Any]:
    summary = {**RUN_FORMAT, **figures}
    write_text(path / SUMMARY_FILE, json.dumps(summary, indent=2, allow_nan=False) + "\n")
    return summary


def retire_summary(path: Path) -> None:
    """Marks a finished run as unfinished, and keeps its summary under a name that has its steps."""
    if summary := read_summary(path):
        (path / SUMMARY_FILE).replace(path / f"summary-{summary['steps']}.json")


def run_of(path: Path) -> Path:
    """Returns the directory of the run that has kept `path` as an earlier stage, or else `path` itself."""
    place = path if path.parent.name == STAGES_FOLDER else path.resolve()
    is_kept = place.parent.name == STAGES_FOLDER and (place.parents[1] / CONFIG_FILE).is_file()
    return place.parents[1] if is_kept else path


def stage_path(run_dir: Path, number: int) -> Path:
    """Returns where an earlier stage is kept. `run_dir` is the run's directory, or that of another kept stage."""
    return run_of(run_dir) / STAGES_FOLDER / str(number)


def begin_stage(path: Path, settings: RunSettings, origin: Origin) -> None:
    """Makes a new stage the run's own. Writing its config is the one step that decides it, whenever a kill comes."""
    (before, earlier), folder = read_run(path), _moving(path, origin)
    if earlier.stage != origin.stage - 1:
        raise UsageError(f"Another command has meanwhile added stage {earlier.stage} to {path}. Run this one again.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _copy_models(path, folder)
    except OSError as error:
        raise _unwritable(path, error) from None
    home = earlier.working_dir and os.path.normpath(f"../../{earlier.working_dir}")
    write_config(folder, before, replace(earlier, working_dir=home))
    write_config(path, settings, origin)
    finish_moving(path, origin)


def is_moving(path: Path, origin: Origin) -> bool:
    """Returns whether the records in the directory are still those of the stage before `origin`'s."""
    return _moving(path, origin).exists()


def finish_moving(path: Path, origin: Origin) -> None:
    """Moves those records to their folder. It can be cut off and called again."""
    if not (folder := _moving(path, origin)).exists():
        return
    for pattern in (*_RECORDS, "labels.sqlite-journal", "asking_ended", "summary-*.json", "tensorboard"):
        for record in list(path.glob(pattern)):
            record.rename(folder / record.name)
    if origin.parent and origin.parent != origin.stage - 1:
        _copy_models(stage_path(path, origin.parent), path)
    folder.rename(folder.with_suffix(""))


def _moving(path: Path, origin: Origin) -> Path:
    return path / STAGES_FOLDER / f"{origin.stage - 1}.moving"


def _copy_models(source: Path, target: Path) -> None:
    for model in filter(Path.exists, map(source.joinpath, _MODELS)):
        if model.is_dir():
            shutil.copytree(model, target / model.name, dirs_exist_ok=True)
        else:
            shutil.copyfile(model, target / model.name)


def read_summary(run_dir: Path) -> dict[str, Any] | None:
    """Returns the run's summary, or None unless the run has finished."""
    path = run_dir / SUMMARY_FILE
    try:
        summary = json.loads(path.read_text())
    except (FileNotFoundError, json.JSONDecodeError):
        return None
    check_format(path, summary, "run", _VERSION)
    return summary


def read_metrics(run_dir: Path) -> list[dict[str, Any]]:
    """Returns a dict per round. A killed run may have left half a line, or no file."""
    rounds = []
    with suppress(FileNotFoundError, json.JSONDecodeError):
        for line in (run_dir / METRICS_FILE).read_text().splitlines():
            rounds.append(json.loads(line))
    return rounds


def read_run(run_dir: Path) -> tuple[TrainSettings | FitSettings, Origin]:
    """Returns the settings of a stored run, and how it was started."""
    path = run_dir / CONFIG_FILE
    if not path.is_file():
        raise UsageError(f"{run_dir} is not a run directory: it has no {CONFIG_FILE}.")
    try:
        content = yaml.load(path.read_bytes(), yaml.CSafeLoader)
    except yaml.YAMLError as error:
        raise UsageError(f"{path} is damaged: {error}") from error
    check_format(path, content, "run", _VERSION)
    try:
        for step in (run_from_1, run_from_2, run_from_3, run_from_4, run_from_5)[content["version"] - 1 :]:
            content = step(content)
        return settings_of(without(content, [*RUN_FORMAT, "origin"])), Origin(**content["origin"])
    except (UsageError, TypeError, KeyError, AttributeError) as error:
        raise UsageError(f"{path} is damaged, or comes from a newer prefrl: {error}") from None


def read_settings(run_dir: Path) -> TrainSettings | FitSettings:
    return read_run(run_dir)[0]


def _unwritable(path: Path, error: OSError) -> UsageError:
    remedy = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Choose another"
    return UsageError(f"Cannot write to run_dir={path} ({error.strerror}). {remedy}.")
