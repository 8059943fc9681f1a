"""Opens stored comparisons of any kind, and reads those of a file of text preferences."""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from prefrl.config.sections import ColumnSettings, RunSettings
from prefrl.core import Comparison, Fragment, Query, RewardModel
from prefrl.errors import UsageError
from prefrl.feedback.sources import Source, is_table, open_comparisons
from prefrl.formats.shards import is_hub_name, read_shards
from prefrl.sequences import merge
from prefrl.text.chat import Chat, trajectory_of
from prefrl.text.files import warn_of_unread
from prefrl.text.loading import fetched, has_head, load
from prefrl.text.model import max_tokens_of
from prefrl.text.preferences import Preference, RowReader
from prefrl.text.scorer import ConversationReward

logger = logging.getLogger(__name__)

_FATES = {
    "bad_rows": "could not be read, and were left out",
    "long_rows_skipped": "were too long, and were left out",
    "long_rows_cut": "were too long, and were cut",
    "identical_rows": "have two sides that the model reads alike, and were left out",
    "rows_without_prompt": "have no prompt",
}


@dataclass(frozen=True, kw_only=True)
class Reading:
    max_tokens: int
    overflow: str = "error"
    bad_rows: str = "error"
    split: str | None = None
    columns: ColumnSettings = ColumnSettings()  # noqa: RUF009 - It is frozen.


def open_labels(location: str | Path, model: str | None, settings: RunSettings | None = None) -> Source:
    """Opens stored comparisons. Text is tokenised for `model`, and a run's `settings` say how to read it."""
    path = fetched(str(location)) if model and is_hub_name(str(location)) else Path(location).expanduser()
    if not is_table(path):
        return open_comparisons(path)
    if model is None:
        raise UsageError(
            f"{path} is cut off, damaged or not comparisons of this task: only text tasks read text files."
        )
    options = (
        {name: getattr(settings, name) for name in ("overflow", "bad_rows", "split", "columns")} if settings else {}
    )
    reading = Reading(max_tokens=token_limit(model, settings), **options)
    return TextPairs(path, Chat(load("AutoTokenizer", model)), reading)


def token_limit(model: str, settings: RunSettings | None) -> int:
    limit = max_tokens_of(config := load("AutoConfig", model))
    if has_head(config):  # RoBERTa counts two positions that no token can have, which only its tokeniser knows.
        limit = min(limit, load("AutoTokenizer", model).model_max_length)
    return min(getattr(settings, "max_tokens", None) or limit, limit)


class TextPairs:
    """Reads all rows at once, and warns once of each kind of row that it has left out or changed."""

    def __init__(self, path: Path, chat: Chat, reading: Reading) -> None:
        if reading.overflow in ("keep", "pad"):
            raise UsageError(
                "Text that is too long for the model cannot be kept or padded. Use overflow=skip or truncate."
            )
        self.path, self.signature = path, chat.signature
        self.counts = Counter(dict.fromkeys(_FATES, 0))
        self._chat, self._reading = chat, reading
        self._comparisons: list[Comparison] = []
        self._firsts: dict[str, str] = {}
        reader = RowReader(reading.columns, chat.templated)
        names = [name for layout in reader.layouts for name in (layout.first, layout.second)]
        for place, row in read_shards(path, [*names, "p_first"], reading.split):
            try:
                if isinstance(row, UsageError):
                    raise row
                self._add(place, reader.preference(row))
            except _TooLong as error:
                raise UsageError(f"{place}: {error}") from None
            except UsageError as error:
                if reading.bad_rows == "error":
                    raise UsageError(
                        f"{place}: {error} (bad_rows=skip counts such rows, and leaves them out.)"
                    ) from None
                self._count("bad_rows", f"{place}: {str(error).rstrip('.')}")
        for kind, first in self._firsts.items():
            logger.warning("%s rows %s. The first is %s.", f"{self.counts[kind]:,}", _FATES[kind], first)
        warn_of_unread(path, reader)

    def __iter__(self) -> Iterator[Comparison]:
        return iter(self._comparisons)

    def example(self, reward: RewardModel) -> str:
        """Returns the first pair exactly as the model reads it, special tokens and all."""
        comparison = self._comparisons[0]
        network = getattr(reward, "networks", [None])[0]
        first, second = (
            network.text_of(side.messages or [])
            if isinstance(network, ConversationReward)
            else self._chat.tokenizer.decode(side.observations["token"])
            for side in comparison.query.open()
        )
        p_first = comparison.p_first or 0.0
        verdicts = ("tied", "tied") if p_first == 0.5 else ("better", "worse") if p_first > 0.5 else ("worse", "better")
        return f"The model reads the first pair as:\n  {verdicts[0]}: {first!r}\n  {verdicts[1]}: {second!r}"

    def _count(self, kind: str, place: str) -> None:
        self.counts[kind] += 1
        self._firsts.setdefault(kind, place)

    def _add(self, place: str, row: Preference) -> None:
        limit, overflow = self._reading.max_tokens, self._reading.overflow
        if not any(message["content"] for message in row.prompt):
            self._count("rows_without_prompt", place)
        prompt, *sides = map(self._chat.adapt, (row.prompt, row.first, row.second))
        steps = [trajectory_of(merge(self._chat.turns(prompt, side)), prompt + side) for side in sides]
        if (longest := max(map(len, steps)) + 1) > limit:
            if overflow == "error":
                raise _TooLong(
                    f"A side has {longest} tokens, over the limit of {limit}. "
                    "Add overflow=skip, or overflow=truncate to keep each side's end."
                )
            self._count("long_rows_skipped" if overflow == "skip" else "long_rows_cut", place)
            if overflow == "skip":
                return
            steps = [replace(x.cut(max(len(x) + 1 - limit, 0), len(x)), messages=x.messages) for x in steps]
        if steps[0].observations["token"].tobytes() == steps[1].observations["token"].tobytes():
            return self._count("identical_rows", place)
        first, second = map(Fragment.copy_of, steps)
        query_id = hashlib.sha256(b"%d" % len(self._comparisons) + first.public + second.public).hexdigest()[:32]
        self._comparisons.append(Comparison(Query(first, second, query_id), row.p_first, row.kind))


class _TooLong(UsageError):
    pass
