"""Atari's prepared frames: where the score is masked, a check of given frames, and a single game that gives them."""

import json
import math
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv
from seals.atari import SCORE_REGIONS
from seals.util import BoxRegion

from prefrl.config.compose import defaults_of
from prefrl.config.parts import AtariSettings
from prefrl.config.sections import validated
from prefrl.errors import UsageError
from prefrl.formats.signature import Signature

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
    elif region := _regions().get(game):
        screen, boxes = (region["height"], SCREEN[1]), [(box[:2], box[2:]) for box in region["boxes"]]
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


PREPARED = "prefrl_preprocessing"
"""The key of the metadata by which `LearnedReward` knows how the frames were prepared."""


class SingleGame(gym.Env):
    """The end of a game truncates the episode. It does not terminate it, since that would leak the task."""

    def __init__(self, env: VectorEnv, signature: Signature) -> None:
        self._env = env
        self.observation_space, self.action_space = signature.observation_space, signature.action_space
        self.render_mode = env.render_mode
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": env.metadata["render_fps"]}
        self.metadata[PREPARED] = signature.preprocessing

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        return self._env.reset(seed=int(self.np_random.integers(2**30)))[0][0], {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        frames, rewards, _, _, info = self._env.step(np.array([action]))
        return frames[0], float(rewards[0]), False, bool(info["game_over"][0]), {}

    def render(self) -> Any:
        return (self._env.render() or [None])[0] if self.render_mode else None

    def close(self) -> None:
        self._env.close()
