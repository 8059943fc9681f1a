"""What a slow teacher is shown, as files in a run's `clips/`: videos, a few frames, or conversations as JSON."""

import hashlib
import json
import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np
from PIL import Image

from prefrl.core import PLACES, Fragment
from prefrl.envs.camera import Renderer
from prefrl.envs.drawing import film, with_ending
from prefrl.formats import codec
from prefrl.formats.storage import replacing, write_text
from prefrl.video import is_playable, write_video

MEDIA_TYPES = {".mp4": "video/mp4", ".json": "application/json"}
KEY_LENGTH = 24
"""The number of hexadecimal digits in a query's key."""
_FRAMES = ".frames"
"""The suffix of a file with the frames that a model is shown."""
_STRIP = ".jpg"
"""The suffix of a picture with those frames side by side."""
_STRIP_HEIGHT = 240
"""The greatest height of that picture, in pixels."""
_KEPT_VIDEOS = 32


def key_of(query_id: str) -> str:
    """Returns a hash that stands for the id in file names and addresses, as a selector may choose any string."""
    return hashlib.sha256(query_id.encode()).hexdigest()[:KEY_LENGTH]


class Illustrator(Protocol):
    def draw(self, fragment: Fragment, stem: Path) -> None:
        """Writes what the teacher sees of the fragment, adding the ending of its kind to `stem`."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Videos:
    """Draws a fragment only once if it soon comes again, as one that is kept or judged against several does."""

    camera: Renderer
    _drawn: deque[tuple[Fragment, bytes]] = field(default_factory=lambda: deque(maxlen=_KEPT_VIDEOS), init=False)

    def draw(self, fragment: Fragment, stem: Path) -> None:
        path = stem.with_suffix(".mp4")
        # Equal fragments may differ in what the observations hide, so only the same object counts.
        if content := next((video for drawn, video in self._drawn if drawn is fragment), None):
            with replacing(path) as partial:
                partial.write_bytes(content)
        else:
            write_video(path, *film(self.camera, fragment.whole()))
            self._drawn.append((fragment, path.read_bytes()))

    def close(self) -> None:
        self.camera.close()


@dataclass(frozen=True)
class Stills:
    """Draws `count` evenly spaced steps of a fragment, of which its last is one."""

    camera: Renderer
    count: int

    def draw(self, fragment: Fragment, stem: Path) -> None:
        frames = np.stack(list(with_ending(self.camera, fragment.whole(), self._spaced(len(fragment)))))
        with replacing(stem.with_suffix(_FRAMES)) as partial:
            partial.write_bytes(codec.encode({"frames": frames}))

    def read(self, stem: Path) -> np.ndarray:
        """Returns at most `count` frames, even if they were drawn before that setting was lowered."""
        frames = codec.decode(stem.with_suffix(_FRAMES).read_bytes())["frames"]
        return frames[self._spaced(len(frames))]

    def _spaced(self, length: int) -> list[int]:
        return np.unique(np.linspace(length - 1, 0, self.count).round().astype(int)).tolist()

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
        return next(filter(Path.is_file, map(self.stem(key, side).with_suffix, (*MEDIA_TYPES, _FRAMES))), None)

    def are_whole(self, key: str, sides: Sequence[str]) -> bool:
        """Returns whether a person can be shown these clips of a query to their ends."""
        return all((path := self.find(key, side)) and _is_whole(path) for side in sides)

    def write_strip(self, key: str, side: str, frames: np.ndarray) -> None:
        """Keeps the frames that a model judges, small and side by side, for the report."""
        strip = Image.fromarray(np.concatenate(list(frames), axis=1))
        strip.thumbnail((min(strip.width, 2**15), _STRIP_HEIGHT))
        with replacing(self.strip(key, side)) as partial:
            strip.save(partial, "JPEG", quality=85)

    def strip(self, key: str, side: str) -> Path:
        return self.stem(key, side).with_suffix(_STRIP)

    def remove(self, key: str) -> None:
        for path in filter(None, (self.find(key, side) for side in PLACES)):
            path.unlink()

    def keep_only(self, keys: set[str]) -> None:
        """Removes what a killed run had drawn but not yet posted."""
        self.folder.mkdir(exist_ok=True)
        for path in self.folder.iterdir():
            ours = re.fullmatch(rf"(?:\.partial-\w{{8}}\.)?[0-9a-f]{{24}}-(?:{'|'.join(PLACES)})\.\w+", path.name)
            if ours and path.name.partition("-")[0] not in keys and (path.suffix != _STRIP or path.name[0] == "."):
                path.unlink()


def _is_whole(path: Path) -> bool:
    if path.suffix == ".mp4":
        return is_playable(path)
    try:
        return isinstance(json.loads(path.read_bytes())["messages"], list)
    except (KeyError, OSError, TypeError, ValueError):
        return False
