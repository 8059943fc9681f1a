"""Reads files of prompts, and writes chosen and rejected replies."""

import json
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

from prefrl.config.sections import ColumnSettings
from prefrl.core import Comparison, Messages
from prefrl.errors import UsageError
from prefrl.feedback.orders import Side, sides_of
from prefrl.formats.shards import read_shards
from prefrl.formats.storage import replacing
from prefrl.formats.tables import read_text
from prefrl.text.preferences import PROMPT_COLUMNS, RowReader

logger = logging.getLogger(__name__)


def read_prompts(location: str | Path) -> list[Messages]:
    """Reads a prompt from each line of a `.txt` file, or each row of a table. A final reply is left out."""
    path, reader, prompts = Path(location).expanduser(), RowReader(ColumnSettings()), []
    if ".txt" in path.name.lower():
        lines = enumerate(map(str.strip, read_text(path).split("\n")), 1)
        rows: Iterable[tuple[str, Any]] = ((f"{path}, line {number}", line) for number, line in lines if line)
    else:
        rows = read_shards(path, (*PROMPT_COLUMNS, "text"))
    for place, row in rows:
        try:
            if isinstance(row, UsageError):
                raise row
            prompts.append(reader.prompt(row))
        except UsageError as error:
            raise UsageError(f"{place}: {error}") from None
    if not prompts:
        raise UsageError(f"{path} has no prompts.")
    warn_of_unread(path, reader)
    return prompts


def warn_of_unread(path: Path, reader: RowReader) -> None:
    if reader.unread:
        logger.warning("%s: the model does not see these columns: %s.", path, ", ".join(sorted(reader.unread)))


def write_pairs(path: Path, comparisons: Iterable[Comparison]) -> Counter[str]:
    """Writes the pairs that the answers imply as JSONL with an explicit prompt, as TRL takes it.

    An answer about a single reply is set beside its author's others for that prompt. Ties, skips and such answers
    that stand `alone` have no place there, and are counted.
    """
    counts: Counter[str] = Counter()
    singles: dict[str, list[Comparison]] = defaultdict(list)

    def pairs() -> Iterator[tuple[Side, Side, float]]:
        for comparison in comparisons:
            counts["skips"] += comparison.marks is None
            if len(comparison.marks or ()) == 1:
                said = comparison.query.first.messages or []
                prompt = list(takewhile(lambda x: x["role"] not in ("assistant", "completion"), said))
                singles[json.dumps([prompt, comparison.kind, comparison.authors])].append(comparison)
            else:
                yield from sides_of([comparison])
        for ratings in singles.values():
            counts["alone"] += len(ratings) == 1
            yield from sides_of(ratings, reach=None)

    with replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
        for first, second, p_first in pairs():
            sides = [side.fragment.messages or [] for side in (first, second)]
            counts[fate := "ties" if p_first == 0.5 or sides[0] == sides[1] else "written"] += 1
            if fate == "written":
                file.write(json.dumps(_row(*sides if p_first > 0.5 else sides[::-1])) + "\n")
    return +counts


def _row(chosen: Messages, rejected: Messages) -> dict[str, Any]:
    if chosen[-1]["role"] == "completion":
        return {"prompt": chosen[0]["content"], "chosen": chosen[1]["content"], "rejected": rejected[1]["content"]}
    parts = RowReader(ColumnSettings()).preference({"chosen": chosen, "rejected": rejected})
    tools = {"tools": chosen[0]["tools"]} if "tools" in chosen[0] else {}
    return {"prompt": parts.prompt, "chosen": parts.first, "rejected": parts.second, **tools}
