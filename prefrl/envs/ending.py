"""Shows a teacher that an episode has ended."""

from collections.abc import Container, Iterator

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from prefrl.core import Trajectory
from prefrl.envs.camera import Renderer

_WORDS = "ENDED"
"""They must not say whether the ending is good."""


def with_ending(camera: Renderer, trajectory: Trajectory, steps: Container[int] | None = None) -> Iterator[np.ndarray]:
    """Yields the frames of `steps`. From the step that ends the episode on, they are that step's, with a banner."""
    if not trajectory.terminated:
        yield from camera.frames(trajectory, steps)
        return
    played = trajectory.played()
    wanted, last = [step for step in range(len(trajectory)) if steps is None or step in steps], len(played) - 1
    drawn = sorted({min(step, last) for step in wanted})
    for step, frame in zip(drawn, camera.frames(played, set(drawn)), strict=True):
        yield from [frame] if step < last else [_marked(frame)] * sum(later >= last for later in wanted)


def _marked(frame: np.ndarray) -> np.ndarray:
    """Writes on a band along the top, and leaves the rest to be judged."""
    image = Image.fromarray(frame)
    band, pen = max(min(image.height // 8, image.width // 4), 7), ImageDraw.Draw(image)
    pen.rectangle((0, 0, image.width, band), "black")
    pen.text((image.width / 2, band / 2), _WORDS, "white", ImageFont.load_default(0.8 * band), anchor="mm")
    return np.asarray(image)
