"""Chosen and rejected text from a file, as comparisons."""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from prefrl.core import Comparison, Fragment, Messages, Query
from prefrl.data.conversations import parse_pair
from prefrl.data.tables import read_rows
from prefrl.errors import UsageError
from prefrl.sequences import merge
from prefrl.text.chat import Chat, trajectory_of

logger = logging.getLogger(__name__)


class TextPairs:
    """`overflow` says what becomes of a row over `max_tokens`, and `bad_rows` of one that cannot be read."""

    def __init__(
        self, path: Path, chat: Chat, max_tokens: int, overflow: str = "error", bad_rows: str = "error"
    ) -> None:
        if overflow == "keep":
            raise UsageError("Text that is too long for the model cannot be kept. Use overflow=skip or truncate.")
        self.path, self.signature = path, chat.signature
        self.counts = Counter({"bad_rows": 0, "long_rows_skipped": 0, "long_rows_cut": 0})
        self._chat, self._max_tokens, self._overflow = chat, max_tokens, overflow
        self._comparisons: list[Comparison] = []
        self._unprompted: list[int] = []
        for line, row in read_rows(path, ("chosen", "rejected", "p_first")):
            try:
                if isinstance(row, UsageError):
                    raise row
                self._add(line, *parse_pair(row))
            except _TooLong as error:
                raise UsageError(f"{path}, line {line}: {error}") from None
            except UsageError as error:
                if bad_rows == "error":
                    raise UsageError(
                        f"{path}, line {line}: {error} (`prefrl fit` can count and leave out such rows: bad_rows=skip.)"
                    ) from None
                logger.warning("Left out %s, line %d: %s", path, line, error)
                self.counts["bad_rows"] += 1
        if lines := self._unprompted:
            logger.warning("%s: %d rows have no prompt, the first on line %d.", path, len(lines), lines[0])

    def __iter__(self) -> Iterator[Comparison]:
        return iter(self._comparisons)

    def _add(self, line: int, prompt: Messages, *sides: Messages) -> None:
        if not any(message["content"] for message in prompt):
            self._unprompted.append(line)
        prompt, *adapted = map(self._chat.adapt, (prompt, *sides))
        steps = [trajectory_of(merge(self._chat.turns(prompt, side)), prompt + side) for side in adapted]
        if (excess := max(map(len, steps)) + 1 - self._max_tokens) > 0:
            if self._overflow == "error":
                raise _TooLong(
                    f"A side has {self._max_tokens + excess} tokens, over the limit of {self._max_tokens}. "
                    "`prefrl fit` takes overflow=skip, or overflow=truncate to keep each side's end."
                )
            self.counts["long_rows_skipped" if self._overflow == "skip" else "long_rows_cut"] += 1
            if self._overflow == "skip":
                return
            steps = [replace(x.cut(max(len(x) + 1 - self._max_tokens, 0), len(x)), messages=x.messages) for x in steps]
        first, second = map(Fragment.copy_of, steps)
        query_id = hashlib.sha256(b"%d" % line + first.public + second.public).hexdigest()[:32]
        self._comparisons.append(Comparison(Query(first, second, query_id), 1.0))


class _TooLong(UsageError):
    pass
