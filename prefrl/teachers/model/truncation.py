"""Notices a server that cuts a prompt to its context without a word, as Ollama does."""

import re
import threading
from collections.abc import Callable
from typing import Any

_LEAST_CONTEXT = 256
"""No server cuts a prompt to fewer tokens than this."""
_PADDING = "Say OK. " + "Ignore this sentence and all that follows. " * 8
"""It goes before the prompt, so that a server which keeps the end of both keeps exactly the same."""
_PIECE = re.compile(r"[A-Za-z]{1,8}|\S")
"""A rough token, which serves only to tell the longer of two texts."""


class Truncation:
    """Tells from the server's `prompt_tokens` whether it has read a whole prompt. It is safe to call from any thread.

    The server's tokeniser and its price of a frame are unknown, so a prompt is sent once more with some words before
    it. A whole prompt then counts more tokens, and one that was cut counts the same. That call is made only for a
    prompt that is longer than any before it. `count_tokens` makes it, and returns None if it fails.
    """

    def __init__(self, count_tokens: Callable[[list[Any]], int | None]) -> None:
        self.probe_tokens = 0
        """The server's count for a prompt of a few words. Some servers report a constant, which says nothing."""
        self._count_tokens, self._lock = count_tokens, threading.Lock()
        self._whole = 0, 0, 0
        """The most frames, rough tokens and counted tokens of the prompts that are known to have been read whole."""
        self._limits: set[int] = set()
        """The counts to which prompts are known to have been cut."""

    def has_cut(self, messages: list[Any], tokens: int) -> bool:
        if tokens < _LEAST_CONTEXT or tokens <= self.probe_tokens:
            return False
        parts = [part for message in messages for part in _parts(message["content"])]
        text = " ".join(part.get("text", "") for part in parts)
        size = sum(part["type"] != "text" for part in parts), len(_PIECE.findall(text)), tokens
        too_few = tokens < len(text.split())
        with self._lock:
            if tokens in self._limits:
                return True
            if not too_few and all(x <= most for x, most in zip(size, self._whole, strict=True)):
                return False
            has_frames = size[0] > 0
            content = [*_parts(_PADDING), *parts] if has_frames else _PADDING + text
            padded = self._count_tokens([{"role": "user", "content": content}]) or 0
            # A lower count says that the padded prompt was refused or cut in half, and nothing of this one.
            if padded == tokens or (padded < tokens and too_few):
                self._limits.add(tokens)
                return True
            self._whole = max(size[0], self._whole[0]), max(size[1], self._whole[1]), max(tokens, self._whole[2])
            return False


def _parts(content: Any) -> list[dict[str, Any]]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content
