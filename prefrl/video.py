"""Frames to video files, with the encoder that a wheel brings."""

import itertools
import subprocess
from collections.abc import Iterable
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from prefrl.errors import UsageError, missing_extra
from prefrl.formats.storage import replacing

_ENCODERS = {
    ".mp4": ("libx264", "-crf 20 -preset veryfast -threads 1 -movflags +faststart"),
    ".webm": ("libvpx-vp9", "-crf 30 -b:v 0"),
    ".gif": ("gif", "-vf split[a][b];[a]palettegen[p];[b][p]paletteuse=dither=none"),
}
_SHORTEST_CLIP_SECONDS = 1


def require_encoder(purpose: str, extra: str) -> None:
    if not find_spec("imageio_ffmpeg"):
        raise missing_extra(purpose, extra)


def write_video(path: Path, frames: Iterable[np.ndarray], fps: float) -> None:
    """`frames` are (height, width, 3) bytes. The name's ending picks MP4, WebM or GIF."""
    if path.suffix not in _ENCODERS:
        raise UsageError(f"The video's name must end in one of {', '.join(_ENCODERS)}, unlike {path}.")
    require_encoder("Writing a video", "video")
    import imageio_ffmpeg

    codec, options = _ENCODERS[path.suffix]
    with replacing(path) as partial:
        even = map(_even, frames)
        first = next(even)
        writer = imageio_ffmpeg.write_frames(
            partial,
            (first.shape[1], first.shape[0]),
            fps=fps,
            quality=None,
            codec=codec,
            pix_fmt_out="pal8" if path.suffix == ".gif" else "yuv420p",
            macro_block_size=1,
            ffmpeg_log_level="error",
            output_params=options.split(),
        )
        with closing(writer):
            writer.send(None)
            for frame in itertools.chain([first], even):
                writer.send(frame)


def is_playable(path: Path) -> bool:
    """Returns whether a video can be decoded to its end."""
    import imageio_ffmpeg

    options = "-nostdin", "-v", "error", "-xerror", "-threads", "1", "-i", str(path.absolute()), "-f", "null", "-"
    # In a session of its own, since a Ctrl-C that ended it would look like damage.
    done = subprocess.run([imageio_ffmpeg.get_ffmpeg_exe(), *options], capture_output=True, start_new_session=True)
    return done.returncode < 0 or not (done.returncode or done.stderr)


def clip_rate(steps: int, fps: float) -> float:
    """Returns the steps that a clip shows in a second: the task's own, or fewer if it would be too short to judge."""
    return min(fps, steps / _SHORTEST_CLIP_SECONDS)


def pictures(images: np.ndarray) -> np.ndarray:
    """Turns observations into frames. Three channels are colours, and any other number is a stack of grey frames."""
    images = images.reshape(len(images), -1, *images.shape[-2:])
    colours = images if images.shape[1] == 3 else images[:, -1:].repeat(3, axis=1) * (255 / max(images.max(), 1))
    return colours.astype(np.uint8).transpose(0, 2, 3, 1)


def _even(frame: np.ndarray) -> np.ndarray:
    """Browsers play only even sizes. Repeating an edge leaves the other pixels as they are."""
    height, width, _ = frame.shape
    if height % 2 or width % 2:
        frame = np.pad(frame, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
    return np.ascontiguousarray(frame)
