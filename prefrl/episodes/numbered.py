"""Our own format: an NPZ file with the arrays of each episode under its number."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from prefrl.core import PER_STEP, Trajectory
from prefrl.episodes.arrays import Arrays, require_numbers
from prefrl.episodes.layout import Ending
from prefrl.errors import UsageError
from prefrl.feedback.npz import new_npz
from prefrl.formats.signature import Signature
from prefrl.formats.storage import check_format

_VERSION = 2


def write_episodes(path: Path, signature: Signature, episodes: Iterable[Trajectory]) -> None:
    header = {"format": "prefrl-episodes", "version": _VERSION, "signature": signature.to_json()}
    with new_npz(path) as file:
        file.put("header", np.array(json.dumps(header)))
        for number, episode in enumerate(episodes):
            for name, column in {**episode.to_arrays(), **episode.privileged}.items():
                file.put(f"{number}/{name}", column)


class Numbered:
    """Reads a file of numbered episodes, with or without a header."""

    has_unit_actions = False

    def __init__(self, file: Arrays) -> None:
        self._file, self.path, self.close = file, file.path, file.close
        self.signature = self._read_header() if "header" in file.arrays else None
        columns: dict[int, dict[str, Any]] = defaultdict(dict)
        for name in file.arrays.keys() - {"header"}:
            if not (parts := re.fullmatch(r"(0|[1-9]\d{0,17})/(.+)", name)):
                raise UsageError(
                    f"{self.path} has the array '{name}'. Name them by episode (0/obs, 0/action, 1/obs, ...), or as "
                    "D4RL does (observations, actions, ...)."
                )
            require_numbers(file, name)
            columns[int(parts[1])][parts[2]] = file.arrays[name]
        self._numbers = sorted(columns)
        self._columns = [dict(sorted(columns[number].items())) for number in self._numbers]
        self.lengths = np.array([self._length(episode) for episode in range(len(columns))], int)

    def read(self, episode: int, start: int, stop: int) -> dict[str, np.ndarray]:
        columns = self._columns[episode]
        return {k: x[start : stop + (k not in PER_STEP)] for k, x in columns.items() if k != "terminated"}

    def ending(self, episode: int) -> Ending:
        flags = np.ravel(self._columns[episode].get("terminated", np.zeros(1))[:])
        if flags[:-1].any():
            raise UsageError(f"{self.path}, {self.place(episode, int(flags.argmax()))}: It terminates, yet goes on.")
        return "terminal" if flags[-1] else "cut off"

    def timed_out(self, episode: int) -> bool:
        return self.ending(episode) != "terminal"

    def place(self, episode: int, step: int) -> str:
        return f"step {step} of episode {self._numbers[episode]}"

    def reward_name(self, episode: int) -> str:
        return f"{self._numbers[episode]}/true_reward"

    def write_with(self, rewards_of: Callable[[int], np.ndarray], path: Path) -> None:
        self._file.write_with({self.reward_name(x): rewards_of(x) for x in range(len(self.lengths))}, path)

    def _read_header(self) -> Signature | None:
        if self._file.arrays["header"].dtype.hasobject:
            raise UsageError(f"The header of {self.path} is a pickled object. Save it as a string of JSON.")
        try:
            header = json.loads(str(self._file.arrays["header"][()]))
            check_format(self.path, header, "episodes", _VERSION)
            return Signature.from_json(header["signature"]) if "signature" in header else None
        except (json.JSONDecodeError, KeyError, TypeError) as error:
            raise UsageError(f"The header of {self.path} is damaged ({error!r}).") from None

    def _length(self, episode: int) -> int:
        rows = {name: (*x.shape, 0)[0] for name, x in self._columns[episode].items()}
        where = f"{self.path}, episode {self._numbers[episode]}"
        if "action" not in rows:
            raise UsageError(f"{where}: It has {', '.join(rows)}, but no 'action'.")
        if not (steps := rows["action"]):
            raise UsageError(f"{where}: It has no steps.")
        for name, count in rows.items():
            if count != (needed := steps + (name not in PER_STEP)):
                raise UsageError(f"{where}: {steps} actions need {needed} rows of {name!r}, not {count}.")
        return steps
