"""Labels as a table whose rows point into a file of episodes, as Uni-RLHF's and Preference Transformer's do."""

import hashlib
import logging
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from prefrl.config.sections import FitSettings, OfflineSettings
from prefrl.core import Comparison, Fragment, Query, Trajectory
from prefrl.episodes import Episodes
from prefrl.errors import UsageError
from prefrl.formats.shards import read_shards
from prefrl.sequences import join

logger = logging.getLogger(__name__)

_SIDES = ("first", "second")
_NEEDED = (*_SIDES, "p_first")
_FATES = {"skip": "left out", "truncate": "cut to that end", "keep": "kept as they are", "pad": "padded or left out"}
_NO_CHANCE = 3
"""If at least this many fragments fit only when the rows are counted otherwise, that is no chance."""


class _Rows:
    """Numbers the steps of a file. D4RL's `qlearning_dataset` leaves out each row that is flagged as a timeout."""

    def __init__(self, episodes: Episodes, qlearning: bool) -> None:
        left_out = [qlearning and episodes.layout.timed_out(episode) for episode in range(len(episodes))]
        self._episodes, self._lengths = episodes, episodes.lengths - np.array(left_out)
        self._ends = np.cumsum(self._lengths)
        self.count = int(self._ends[-1])

    def episode_at(self, row: int) -> int:
        return int(self._ends.searchsorted(row, side="right"))

    def room(self, row: int) -> int:
        """Returns the number of steps from this row to the end of its episode."""
        return int(self._ends[self.episode_at(row)]) - row if row < self.count else 0

    def steps(self, first: int, stop: int) -> Trajectory:
        """Returns the steps of these rows, which may run on from one episode into the next."""
        pieces = []
        for episode in range(self.episode_at(first), self.episode_at(stop - 1) + 1):
            begins, length = int(self._ends[episode] - self._lengths[episode]), int(self._lengths[episode])
            pieces += (
                [self._episodes.cut(episode, max(first - begins, 0), min(stop - begins, length))] if length else []
            )
        states = [{name: column[:-1] for name, column in x.states.items()} for x in pieces[:-1]]
        privileged = join([x.privileged for x in pieces]) if self._episodes.without_reward is None else {}
        actions, terminated = join([x.actions for x in pieces]), pieces[-1].terminated
        return Trajectory(join([*states, pieces[-1].states]), actions, privileged, terminated=terminated)


class LabelTable:
    """Reads a table of labels as comparisons.

    The settings say how long fragments are, how rows are counted, and what becomes of fragments that do not fit.
    """

    def __init__(self, path: Path, episodes: Episodes, settings: FitSettings | OfflineSettings) -> None:
        length, overflow, bad_rows = settings.fragment_length, settings.overflow, settings.bad_rows
        if not isinstance(length, int):
            raise UsageError(f"Say how many steps the fragments of {path} have, as in fragment_length=50.")
        self.path, self.signature = path, episodes.signature
        self.counts: dict[str, Any] = {"bad_rows": 0, "overrunning_pairs": 0, "authors": Counter()}
        self.touched: dict[str, set[int]] = {}
        """The episodes from which each comparison has steps, by the comparison's id."""
        self._episodes, self._length, self._overflow = episodes, length, overflow
        self._rows = _Rows(episodes, settings.rows == "qlearning")
        self._pairs: list[tuple[int, int, int, float | None]] = []
        unread: set[str] = set()
        table = []
        for place, row in read_shards(path, _NEEDED, settings.split):
            try:
                starts, label = _parse(row)
            except UsageError as error:
                if bad_rows == "error":
                    raise UsageError(f"{place}: {error}") from None
                if not self.counts["bad_rows"]:
                    logger.warning("Leaving out the rows that cannot be read, such as %s: %s", place, error)
                self.counts["bad_rows"] += 1
                continue
            unread |= {name for name in row if name not in (*_NEEDED, "author", "") and row[name] not in ("", None)}
            table.append((starts, label, place, str(row.get("author") or "").strip()))
        self._hint = "" if settings.rows else self._other_count([start for starts, *_ in table for start in starts])
        for starts, label, place, author in table:
            if self._add(starts, label, place) and author:
                self.counts["authors"][author] += 1
        if unread:
            logger.warning("%s: these columns are not read: %s.", path, ", ".join(sorted(unread)))
        if count := self.counts["overrunning_pairs"]:
            logger.warning("%s: %d pairs run over the end of an episode, and are %s.", path, count, _FATES[overflow])

    def __iter__(self) -> Iterator[Comparison]:
        for number, (*starts, length, label) in enumerate(self._pairs):
            first, second = (Fragment.copy_of(self._steps(start, length)) for start in starts)
            yield Comparison(Query(first, second, self._id(number)), label)

    def _steps(self, start: int, length: int) -> Trajectory:
        played = self._played(start, length)
        return self._rows.steps(start, start + played).padded(length - played)

    def _played(self, start: int, length: int) -> int:
        """Returns how many of a fragment's steps come from the file. With `overflow=pad`, the others are absorbed."""
        room = self._rows.room(start)
        pads = self._overflow == "pad" and room < length and self._rows.steps(start + room - 1, start + room).terminated
        return room if pads else length

    def _id(self, number: int) -> str:
        return hashlib.sha256(repr((number, self._pairs[number])).encode()).hexdigest()[:32]

    def _other_count(self, starts: list[int]) -> str:
        """Returns advice if the fragments fit their episodes only when the timeout rows are left out."""
        if not (over := sum(self._rows.room(start) < self._length for start in starts)):
            return ""
        try:
            other = _Rows(self._episodes, qlearning=True)
        except UsageError:
            return ""
        if (still := sum(other.room(start) < self._length for start in starts)) > over // 10:
            return ""
        advice = (
            f"Of the fragments of {self.path}, {over:,} run over the end of an episode, and {still or 'none'} if the "
            "rows are counted without each timeout, as D4RL's qlearning_dataset does. If the table comes from there, "
            "as Uni-RLHF's and Preference Transformer's do, add rows=qlearning."
        )
        if over >= _NO_CHANCE:
            raise UsageError(f"{advice} Otherwise add rows=all, with overflow=skip, truncate or keep.")
        return f" {advice}"

    def _add(self, starts: list[int], label: float | None, where: str) -> bool:
        episodes, length, rows = self._episodes, self._length, self._rows.count
        for side, start in zip(_SIDES, starts, strict=True):
            if start >= rows or (start + length > rows and self._overflow == "keep"):
                raise UsageError(
                    f"{where}: The {length} steps from {side}={start} go past the end of {episodes.path}, which has "
                    f"{rows:,} rows. Rows are counted from 0."
                )
        room, start = min((self._rows.room(start), start) for start in starts)
        if room < length:
            if self._overflow == "error":
                raise UsageError(
                    f"{where}: The fragment at row {start} runs over the end of its episode, which comes after {room} "
                    f"of its {length} steps. To go on and count such pairs, add overflow=skip, truncate, keep or pad."
                    + self._hint
                )
            self.counts["overrunning_pairs"] += 1
            cut_off = any(self._rows.room(x) < self._played(x, length) for x in starts)
            if self._overflow == "skip" or (self._overflow == "pad" and cut_off):
                return False
            length = room if self._overflow == "truncate" else length
        self._pairs.append((starts[0], starts[1], length, label))
        at = self._rows.episode_at
        spans = (range(at(x), at(x + self._played(x, length) - 1) + 1) for x in starts)
        self.touched[self._id(len(self._pairs) - 1)] = {episode for span in spans for episode in span}
        return True


def _parse(row: Any) -> tuple[list[int], float | None]:
    if isinstance(row, UsageError):
        raise row
    if not isinstance(row, Mapping) or (missing := [name for name in _NEEDED if name not in row]):
        found = f"It has no '{missing[0]}'" if isinstance(row, Mapping) else "It is not a row of a table"
        raise UsageError(f"{found}. The columns are first, second and p_first.")
    cells = {name: "" if row[name] is None else str(row[name]).strip() for name in _NEEDED}
    text = cells["p_first"]
    starts = [_row_number(side, cells[side]) for side in _SIDES]
    if not text:
        return starts, None
    try:
        label = float(text.replace(",", ".").removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        label = math.nan
    if not 0 <= label <= 1:
        raise UsageError(f"'p_first' must be a number from 0 to 1, or empty for a skip; got {text!r:.40}.")
    return starts, label


def _row_number(name: str, text: str) -> int:
    """Reads 12 as a spreadsheet or NumPy may write it: 12.0, 12,00 or 1.200e+01."""
    if re.fullmatch(r"\d{1,18}(?:[.,]\d*)?(?:[eE][-+]?\d{1,2})?", text):
        number = Decimal(text.replace(",", "."))
        if int(number.as_tuple().exponent) > 0:
            raise UsageError(
                f"'{name}' is {text}, which may have been rounded. Save the numbers with all their digits."
            )
        # In 12.000 the point could separate thousands.
        if number == int(number) and not re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text):
            return int(number)
    raise UsageError(f"'{name}' must be a row's number, from 0 and in plain digits; got {text!r:.40}.")
