"""Stored comparisons of any kind, files of text among them."""

from pathlib import Path

from prefrl.data.sources import Source, is_table, open_comparisons
from prefrl.errors import UsageError
from prefrl.text.chat import Chat
from prefrl.text.loading import load
from prefrl.text.model import max_tokens_of
from prefrl.text.pairs import TextPairs


def open_labels(location: str | Path, model: str | None, max_tokens: int | None = None, **options: str) -> Source:
    """`model` tokenises text. `options` are those of `TextPairs`."""
    path = Path(location).expanduser()
    if not is_table(path):
        return open_comparisons(path)
    if model is None:
        raise UsageError(
            f"{path} is cut off, damaged or not comparisons of this task: only text tasks read text files."
        )
    limit = max_tokens_of(load("AutoConfig", model))
    return TextPairs(path, Chat(load("AutoTokenizer", model)), min(max_tokens or limit, limit), **options)
