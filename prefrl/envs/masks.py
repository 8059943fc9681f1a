"""Where Atari games draw their score."""

import math

import numpy as np
from seals.atari import SCORE_REGIONS
from seals.util import BoxRegion

SCREEN = (210, 160)

# seals' boxes leave Seaquest's thousands and Enduro's day counter visible.
_MISSED = {
    "Seaquest": [BoxRegion(x=(7, 19), y=(56, 80))],
    "Enduro": [BoxRegion(x=(177, 188), y=(55, 68))],
}


def score_mask(game: str, height: int, width: int) -> np.ndarray | None:
    """Returns (height, width) flags of where the resized screen overlaps the score, or None if that is unknown."""
    name = game.title().replace("_", "")
    if name not in SCORE_REGIONS:
        return None
    mask = np.zeros((height, width), bool)
    for box in [*SCORE_REGIONS[name], *_MISSED.get(name, [])]:
        # seals' x counts rows. Rounding outwards covers the pixels that resizing blended.
        rows, columns = (
            slice(math.floor(low * size / full), math.ceil(high * size / full))
            for (low, high), size, full in zip((box.x, box.y), (height, width), SCREEN, strict=True)
        )
        mask[rows, columns] = True
    return mask
