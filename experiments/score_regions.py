"""Finds where each Atari game draws its score: python -m experiments.score_regions [SHEET.png].

A byte of the console's memory belongs to the score if writing to it changes the reward. The score's pixels are those
that such writes change at several moments of a game. The boxes around them go to `prefrl/envs/score_regions.json`, and
SHEET shows them on a frame of each game.
"""

import json
import sys
from pathlib import Path
from typing import Any

import ale_py
import numpy as np
from ale_py import roms
from PIL import Image, ImageDraw

import prefrl.envs

_MOMENTS = (150, 300, 450, 700, 1_000)
_VALUES = (0x00, 0x01, 0x02, 0x05, 0x08, 0x10, 0x11, 0x23, 0x40, 0x48, 0x57, 0x76, 0x88, 0x99)
_FRAMES = 10
_DIGIT_WIDTH = 5
_READ_OFF = {
    "alien": [[176, 185, 21, 69]],
    "donkey_kong": [[5, 15, 55, 104]],
    "entombed": [[191, 202, 38, 124]],
    "et": [[171, 183, 54, 104]],
    "freeway": [[5, 13, 41, 55]],
    "galaxian": [[4, 11, 55, 94]],
    "hangman": [[5, 24, 16, 46], [5, 24, 96, 126]],
    "haunted_house": [[176, 184, 36, 53]],
    "ice_hockey": [[14, 21, 37, 52], [14, 21, 101, 116]],
    "klax": [[15, 27, 54, 104]],
    "miniature_golf": [[7, 20, 16, 46]],
    "pacman": [[207, 214, 64, 102]],
    "riverraid": [[165, 173, 57, 103]],
    "superman": [[5, 17, 78, 142]],
    "tennis": [[4, 13, 38, 121]],
    "video_cube": [[179, 189, 56, 104]],
    "word_zapper": [],
}
"""In these games the search misses digits or takes in some of the play, so their boxes were read off SHEET."""
_NEAR = 3, 24
"""Pixels that are no further apart than this, in rows and columns, share a box."""


def after(ale: Any, state: Any, writes: dict[int, int]) -> tuple[int, np.ndarray, bool]:
    """Returns the reward and the last two screens after writing these bytes, and whether that ended the game."""
    ale.restoreState(state)
    for address, value in writes.items():
        ale.setRAM(address, value)
    steps = [(ale.act(0), ale.getScreen()) for _ in range(_FRAMES)]
    return sum(reward for reward, _ in steps), np.stack([screen for _, screen in steps[-2:]]), ale.game_over()


def score_bytes(ale: Any, states: list[Any]) -> list[int]:
    """Returns the bytes whose value the reward follows. One that only sets off an event gives one or two rewards."""

    def follows(address: int, state: Any) -> bool:
        return len({after(ale, state, {address: value})[0] for value in (0x02, 0x13, 0x24, 0x45, 0x58)}) > 2

    return [x for x in range(128) if sum(follows(x, state) for state in states[:3]) > 1]


def changed_by(ale: Any, state: Any, addresses: list[int]) -> np.ndarray:
    screens = after(ale, state, {})[1]
    changed = np.zeros(screens.shape[1:], bool)
    for writes in [{address: value} for address in addresses for value in _VALUES]:
        _, shown, over = after(ale, state, writes)
        if not over and (pixels := (shown != screens).any(axis=0)).mean() < 0.02:  # Otherwise the game has changed.
            changed |= pixels
    return changed


def boxes_of(game: str) -> tuple[list[list[int]], np.ndarray]:
    """Returns [top, bottom, left, right] for each box, and a frame."""
    ale, rng, states = ale_py.ALEInterface(), np.random.default_rng(0), []
    ale.setInt("random_seed", 0)
    ale.setFloat("repeat_action_probability", 0.0)
    ale.loadROM(roms.get_rom_path(game))
    for step in range(max(_MOMENTS) + 1):
        if ale.game_over():
            ale.reset_game()
        ale.act(rng.choice(ale.getMinimalActionSet()))
        states += [ale.cloneState(include_rng=True)] if step in _MOMENTS else []
    frame, addresses = ale.getScreenRGB(), score_bytes(ale, states)
    found = [changed_by(ale, state, addresses) for state in states]
    boxes: list[list[int]] = []
    for row, column in np.argwhere(np.sum(found, axis=0) > sum(x.any() for x in found) // 2).tolist():
        boxes.append([row, row + 1, column, column + 1])
        while near := [x for x in boxes[:-1] if _are_near(x, boxes[-1])]:
            top, bottom, left, right = zip(*near, boxes[-1], strict=True)
            boxes = [x for x in boxes[:-1] if x not in near] + [[min(top), max(bottom), min(left), max(right)]]
    return _READ_OFF.get(game, [box for box in boxes if box[3] - box[2] >= _DIGIT_WIDTH]), frame


def _are_near(a: list[int], b: list[int]) -> bool:
    return all(a[2 * x] - b[2 * x + 1] < gap and b[2 * x] - a[2 * x + 1] < gap for x, gap in enumerate(_NEAR))


def main() -> None:
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    games = [x for x in roms.get_all_rom_ids() if ale_py.ALEInterface.isSupportedROM(roms.get_rom_path(x))]
    sheet, regions = Image.new("RGB", (160 * 13, 262 * -(-len(games) // 13))), {}
    for place, game in enumerate(games):
        boxes, frame = boxes_of(game)
        regions[game] = {"height": len(frame), "boxes": boxes}
        picture = Image.new("RGB", (160, 262))
        picture.paste(Image.fromarray(frame))
        draw = ImageDraw.Draw(picture)
        draw.text((2, 250), game)
        for top, bottom, left, right in boxes:
            draw.rectangle((left - 1, top - 1, right, bottom), outline="magenta")
        sheet.paste(picture, (160 * (place % 13), 262 * (place // 13)))
    lines = (f' "{game}": {json.dumps(own)}' for game, own in regions.items())
    Path(prefrl.envs.__file__).with_name("score_regions.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    if sys.argv[1:]:
        sheet.save(sys.argv[1])


if __name__ == "__main__":
    main()
