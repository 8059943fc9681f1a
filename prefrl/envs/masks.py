"""Where Atari games draw their score."""

import json
import math
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from seals.atari import SCORE_REGIONS
from seals.util import BoxRegion

SCREEN = (210, 160)

# seals' boxes leave Seaquest's thousands and Enduro's day counter visible.
_MISSED = {
    "Seaquest": [BoxRegion(x=(7, 19), y=(56, 80))],
    "Enduro": [BoxRegion(x=(177, 188), y=(55, 68))],
}


def has_seals_boxes(game: str) -> bool:
    return _name(game) in SCORE_REGIONS


def score_mask(game: str, height: int, width: int) -> np.ndarray | None:
    """Returns (height, width) flags of where the resized screen overlaps the score, or None if that is unknown."""
    if has_seals_boxes(game):  # Its x counts rows.
        screen, boxes = SCREEN, [(box.x, box.y) for box in [*SCORE_REGIONS[_name(game)], *_MISSED.get(_name(game), [])]]
    elif own := _regions().get(game):
        screen, boxes = (own["height"], SCREEN[1]), [(box[:2], box[2:]) for box in own["boxes"]]
    else:
        return None
    mask = np.zeros((height, width), bool)
    for box in boxes:
        # Rounding outwards covers the pixels that resizing blended.
        rows, columns = (
            slice(math.floor(low * size / full), math.ceil(high * size / full))
            for (low, high), size, full in zip(box, (height, width), screen, strict=True)
        )
        mask[rows, columns] = True
    return mask


@cache
def _regions() -> dict[str, Any]:
    return json.loads(Path(__file__).with_name("score_regions.json").read_bytes())


def _name(game: str) -> str:
    return game.title().replace("_", "")
