"""Stored comparisons of any kind, files of text among them."""

from pathlib import Path

from prefrl.config.sections import RunSettings
from prefrl.errors import UsageError
from prefrl.feedback.sources import Source, is_table, open_comparisons
from prefrl.formats.shards import is_hub_name
from prefrl.text.chat import Chat
from prefrl.text.loading import fetched, has_head, load
from prefrl.text.model import max_tokens_of
from prefrl.text.pairs import Reading, TextPairs


def open_labels(location: str | Path, model: str | None, settings: RunSettings | None = None) -> Source:
    """`model` tokenises text, and a run's `settings` say how to read it."""
    path = fetched(str(location)) if model and is_hub_name(str(location)) else Path(location).expanduser()
    if not is_table(path):
        return open_comparisons(path)
    if model is None:
        raise UsageError(
            f"{path} is cut off, damaged or not comparisons of this task: only text tasks read text files."
        )
    own = {name: getattr(settings, name) for name in ("overflow", "bad_rows", "split", "columns")} if settings else {}
    reading = Reading(max_tokens=token_limit(model, settings), **own)
    return TextPairs(path, Chat(load("AutoTokenizer", model)), reading)


def token_limit(model: str, settings: RunSettings | None) -> int:
    limit = max_tokens_of(config := load("AutoConfig", model))
    if has_head(config):  # RoBERTa counts two positions that no token can have, which only its tokeniser knows.
        limit = min(limit, load("AutoTokenizer", model).model_max_length)
    return min(getattr(settings, "max_tokens", None) or limit, limit)
