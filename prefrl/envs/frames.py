"""Notices Atari frames that were not prepared as those that a reward model was trained on."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from prefrl.config.compose import defaults_of
from prefrl.config.parts import AtariSettings
from prefrl.config.sections import validated
from prefrl.envs.masks import has_seals_boxes, score_mask
from prefrl.errors import UsageError

_CLEARLY = 0.25
"""Frames are refused if their distance to the other preparation's empty frame is under this share of that to ours."""


def require_prepared(frames: np.ndarray, preprocessing: Mapping[str, Any]) -> None:
    """Checks (batch, stack, size, size) frames. After a user's own wrappers, nothing is known about them."""
    if "game" not in preprocessing or preprocessing["wrappers"] or not frames.size:
        return
    game, size, subtracted = preprocessing["game"], frames.shape[-1], preprocessing["subtract_background"]
    mask = score_mask(game, size, size) if preprocessing.get("env.mask_score", has_seals_boxes(game)) else None
    some = frames[:: max(1, len(frames) // 16), -1].astype(float)
    from_black, from_background = (
        some.mean(),
        np.abs(some - _background(game, size) * (1 if mask is None else ~mask)).mean(),
    )
    if mask is not None and frames[..., mask].any():
        fault = "their score is not masked"
    elif subtracted and from_background < _CLEARLY * from_black:
        fault = "the background has not been subtracted"
    elif not subtracted and from_black < _CLEARLY * from_background:
        fault = "the background has been subtracted"
    else:
        return
    raise UsageError(
        f"These frames were not prepared as those that the model was trained on: {fault}. "
        "prefrl.make_env(run_dir) makes the environment that prepares them."
    )


@cache
def _background(game: str, size: int) -> np.ndarray:
    from prefrl.envs.atari import AtariTask

    defaults = defaults_of({"env": "atari"})[0]["env"]
    return AtariTask(validated(AtariSettings, defaults | {"game": game, "size": size, "mask_score": False})).background
