"""A run's `judging/`: the policies that it kept along the way, and a numbered folder for each judging."""

import json
import shutil
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from prefrl.errors import UsageError
from prefrl.feedback.archive import ARCHIVE_FILE
from prefrl.formats.storage import AGENT_FILE, check_format, replacing, write_text
from prefrl.runs.directory import JUDGING_FOLDER, Origin

_FILE = "judging.json"
_VERSION = 1
KEPT_AT = (0.08, 0.25, 0.6)
"""The shares of its training at which a run keeps its policy. They are early, since most is learned early."""


def keep_policy(run_dir: Path, steps: int, save: Callable[[Path], None]) -> None:
    (folder := run_dir / JUDGING_FOLDER / "policies" / str(steps)).mkdir(parents=True, exist_ok=True)
    save(folder)


def kept_policies(run_dir: Path) -> dict[int, Path]:
    """Returns the folder of each policy that was kept, by its steps and in their order."""
    folders = (x.parent for x in run_dir.glob(f"{JUDGING_FOLDER}/policies/*/{AGENT_FILE}") if x.parent.name.isdigit())
    return dict(sorted((int(folder.name), folder) for folder in folders))


def agent_id(origin: Origin, summary: Mapping[str, Any]) -> str:
    """Returns a name for a run's final agent, which stays if the run is moved and changes if it trains on."""
    return f"{zlib.crc32(repr((origin.id, summary.get('steps'), summary.get('wall_s'))).encode()):08x}"


@dataclass
class Question:
    """Clips of several policies from one start."""

    ids: list[str]
    """The ids of the queries that show them. There is one, unless each query has a single clip."""
    start: int
    policies: list[int]
    learned: list[float]
    """The learned return of each clip, or zeros where no reward model takes part."""
    repeats: str | None = None
    """The first id of the question that this one asks again, with its clips reversed."""


@dataclass
class Judging:
    folder: Path
    agents: list[str]
    """The `agent_id` of each run."""
    setup: dict[str, Any]
    """The settings that say who is asked what."""
    code: str
    """A checksum of a teacher that was given in Python, which tells two functions of one name apart."""
    questions: list[Question] = field(default_factory=list)
    result: dict[str, Any] | None = None
    """What `prefrl.judge` has returned, once the asking is over."""
    finished_at: float | None = None

    def save(self) -> None:
        fields = {name: value for name, value in asdict(self).items() if name != "folder"}
        write_text(self.folder / _FILE, json.dumps({"format": "prefrl-judging", "version": _VERSION, **fields}))

    def copy_to(self, run_dir: Path) -> None:
        """Gives another of the judged runs the answers and the result."""
        copy = find_judging(run_dir, self.agents, self.setup, self.code)
        copy.folder.mkdir(parents=True, exist_ok=True)
        for name in (_FILE, ARCHIVE_FILE):
            with replacing(copy.folder / name) as partial:
                shutil.copyfile(self.folder / name, partial)


def read_judgings(run_dir: Path) -> list[Judging]:
    """Returns the run's judgings, oldest first."""
    paths = [path for path in run_dir.glob(f"{JUDGING_FOLDER}/*/{_FILE}") if path.parent.name.isdigit()]
    return [_read(path) for path in sorted(paths, key=lambda path: int(path.parent.name))]


def find_judging(run_dir: Path, agents: Sequence[str], setup: dict[str, Any], code: str) -> Judging:
    """Returns the judging that this request goes on with, or else a new one, which is not stored yet.

    An unfinished one is resumed even if the teacher's code has changed, since a fault in it may have stopped it.
    """
    for judging in reversed(read_judgings(run_dir)):
        if (judging.agents, judging.setup) == (list(agents), setup) and (judging.code == code or not judging.result):
            judging.code = code
            return judging
    number = 1 + max((int(x.name) for x in run_dir.glob(f"{JUDGING_FOLDER}/*") if x.name.isdigit()), default=0)
    return Judging(run_dir / JUDGING_FOLDER / str(number), list(agents), setup, code)


def _read(path: Path) -> Judging:
    try:
        content = json.loads(path.read_bytes())
        check_format(path, content, "judging", _VERSION)
        fields = {name: value for name, value in content.items() if name not in ("format", "version")}
        fields["questions"] = [Question(**x) for x in fields["questions"]]
        return Judging(path.parent, **fields)
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise UsageError(f"{path} is damaged ({error}). Delete it; the answers beside it are kept and used.") from None
