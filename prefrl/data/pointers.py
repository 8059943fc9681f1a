"""Labels as a table whose rows point into a file of episodes, as Uni-RLHF's and Preference Transformer's do."""

import hashlib
import logging
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from prefrl.core import Comparison, Fragment, Query
from prefrl.data.episodes import Episodes
from prefrl.data.shards import read_shards
from prefrl.errors import UsageError

logger = logging.getLogger(__name__)

_SIDES = ("first", "second")
_NEEDED = (*_SIDES, "p_first")
_FATES = {"skip": "left out", "truncate": "cut to that end", "keep": "kept as they are"}


class LabelTable:
    """`overflow` says what becomes of a pair that runs over an episode's end, and `bad_rows` of an unreadable one."""

    def __init__(
        self, path: Path, episodes: Episodes, length: int | list[int] | None, *, overflow: str, bad_rows: str = "error"
    ) -> None:
        if not isinstance(length, int):
            raise UsageError(f"Say how many steps the fragments of {path} have, as in fragment_length=50.")
        self.path, self.signature = path, episodes.signature
        self.counts: dict[str, Any] = {"bad_rows": 0, "overrunning_pairs": 0, "authors": Counter()}
        self.touched: dict[str, set[int]] = {}
        """By the id of each comparison, the episodes that it has steps of."""
        self._episodes, self._length, self._overflow = episodes, length, overflow
        self._pairs: list[tuple[int, int, int, float | None]] = []
        unread: set[str] = set()
        for place, row in read_shards(path, _NEEDED):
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
            if self._add(starts, label, place) and (author := str(row.get("author") or "").strip()):
                self.counts["authors"][author] += 1
        if unread:
            logger.warning("%s: these columns are not read: %s.", path, ", ".join(sorted(unread)))
        if count := self.counts["overrunning_pairs"]:
            logger.warning("%s: %d pairs run over the end of an episode, and are %s.", path, count, _FATES[overflow])

    def __iter__(self) -> Iterator[Comparison]:
        for number, (*starts, length, label) in enumerate(self._pairs):
            first, second = (Fragment.copy_of(self._episodes.rows(start, start + length)) for start in starts)
            yield Comparison(Query(first, second, self._id(number)), label)

    def _id(self, number: int) -> str:
        return hashlib.sha256(repr((number, self._pairs[number])).encode()).hexdigest()[:32]

    def _add(self, starts: list[int], label: float | None, where: str) -> bool:
        episodes, length, rows = self._episodes, self._length, int(self._episodes.ends[-1])
        for side, start in zip(_SIDES, starts, strict=True):
            if start >= rows or (start + length > rows and self._overflow == "keep"):
                raise UsageError(
                    f"{where}: The {length} steps from {side}={start} go past the end of {episodes.path}, which has "
                    f"{rows:,} rows. Rows are counted from 0."
                )
        room, start = min((int(episodes.ends[episodes.episode_at(start)]) - start, start) for start in starts)
        if room < length:
            if self._overflow == "error":
                raise UsageError(
                    f"{where}: The fragment at row {start} runs over the end of its episode, which comes after {room} "
                    f"of its {length} steps. To go on and count such pairs, add overflow=skip, truncate or keep."
                )
            self.counts["overrunning_pairs"] += 1
            if self._overflow == "skip":
                return False
            length = room if self._overflow == "truncate" else length
        self._pairs.append((starts[0], starts[1], length, label))
        spans = (range(episodes.episode_at(x), episodes.episode_at(x + length - 1) + 1) for x in starts)
        self.touched[self._id(len(self._pairs) - 1)] = {episode for span in spans for episode in span}
        return True


def _parse(row: Any) -> tuple[list[int], float | None]:
    if isinstance(row, UsageError):
        raise row
    if not isinstance(row, Mapping) or (missing := [name for name in _NEEDED if name not in row]):
        found = f"It has no '{missing[0]}'" if isinstance(row, Mapping) else "It is not a row of a table"
        raise UsageError(f"{found}. The columns are first, second and p_first.")
    starts = []
    for side in _SIDES:
        # A spreadsheet may write 12 as 12.0 or 12,00. With three digits after the mark, that could be thousands.
        if not (
            whole := re.fullmatch(
                r"(\d{1,18})(?:[.,]0{1,2}|[.,]0{4,})?", text := str("" if row[side] is None else row[side]).strip()
            )
        ):
            raise UsageError(f"'{side}' must be a row's number, from 0 and in plain digits; got {text!r:.40}.")
        starts.append(int(whole[1]))
    text = "" if row["p_first"] is None else str(row["p_first"]).strip()
    try:
        label = float(text.replace(",", ".").removesuffix("%")) / (100 if text.endswith("%") else 1) if text else None
    except ValueError:
        label = math.nan
    if label is not None and not 0 <= label <= 1:
        raise UsageError(f"'p_first' must be a number from 0 to 1, or empty for a skip; got {text!r:.40}.")
    return starts, label
