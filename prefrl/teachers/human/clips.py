"""The files that people judge, in a run's `clips/`: videos, or conversations as JSON."""

import hashlib
import json
import re
from dataclasses import dataclass, replace
from pathlib import Path

from prefrl.core import Fragment
from prefrl.envs.camera import Camera
from prefrl.errors import UsageError
from prefrl.formats.storage import write_text
from prefrl.video import clip_rate, write_video

SIDES = ("first", "second")
MEDIA_TYPES = {".mp4": "video/mp4", ".json": "application/json"}


def key_of(query_id: str) -> str:
    """Stands for the id in file names and addresses, as a selector may choose any string."""
    return hashlib.sha256(query_id.encode()).hexdigest()[:24]


@dataclass(frozen=True)
class Videos:
    camera: Camera

    def draw(self, fragment: Fragment, stem: Path) -> None:
        if fragment.shots is None:
            raise UsageError("People need the fragments of the candidates as they are: Fragment.copy_of(view).")
        frames = self.camera.frames(replace(fragment.open(), shots=fragment.shots))
        write_video(stem.with_suffix(".mp4"), frames, clip_rate(len(fragment), self.camera.fps))

    def close(self) -> None:
        self.camera.close()


class Transcripts:
    def draw(self, fragment: Fragment, stem: Path) -> None:
        write_text(stem.with_suffix(".json"), json.dumps({"messages": fragment.messages}))

    def close(self) -> None:
        pass


class Clips:
    def __init__(self, run_dir: Path) -> None:
        self.folder = run_dir / "clips"

    def stem(self, key: str, side: str) -> Path:
        """Returns the file's path, without its ending."""
        return self.folder / f"{key}-{side}"

    def find(self, key: str, side: str) -> Path | None:
        return next(filter(Path.is_file, map(self.stem(key, side).with_suffix, MEDIA_TYPES)), None)

    def keep_only(self, keys: set[str]) -> None:
        """Removes what a killed run had drawn but not yet posted."""
        self.folder.mkdir(exist_ok=True)
        for path in self.folder.iterdir():
            ours = re.fullmatch(r"(?:\.partial-\w{8}\.)?[0-9a-f]{24}-(?:first|second)\.\w+", path.name)
            if ours and path.name.partition("-")[0] not in keys:
                path.unlink()
