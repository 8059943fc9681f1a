"""The messages of a conversation, in the forms in which people keep them."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

from prefrl.core import Messages
from prefrl.errors import UsageError

MAX_CHARACTERS = 1_000_000
"""The most characters that one cell or message may hold."""
_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "function_call"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "observation"), "tool"),
}
_KEPT = ("tool_calls", "tool_call_id", "name", "reasoning_content")
"""The keys of a message that are kept beside its role and its content."""
_READ = ("role", "from", "content", "value", *_KEPT)
_SPEAKER = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant):")


def messages_of(value: Any, name: str, role: str, unread: set[str]) -> Messages:
    """Reads the cell `name`. `role` is that of a plain string. Keys that are left out are added to `unread`."""
    if isinstance(value, str):
        text = checked_text(value, name)
        if not re.match(r"""\s*\[\s*\{\s*['"](role|content|from|value)['"]""", text):
            return [{"role": role, "content": text}]
        value = structure_of(text, name)
    if not isinstance(value, list | dict) or not value:
        raise UsageError(f"'{name}' must be a string or a list of messages, not {value!r:.40}.")
    return [_message(item, name, unread) for item in (value if isinstance(value, list) else [value])]


def structure_of(value: Any, name: str) -> Any:
    """Returns the list or mapping of a cell, which may hold it as JSON or as Python prints it."""
    if not isinstance(value, str):
        return value
    for parse in (json.loads, lambda x: ast.literal_eval(re.sub(r"\}\n \{", "}, {", x.strip()))):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(checked_text(value, name))
    raise UsageError(f"'{name}' cannot be read as a list. It may be cut off, or nested over the limit of 200 levels.")


def turns_of(value: Any) -> list[str | None] | None:
    """Returns the texts of a cell that is a list of them, and None for any other."""
    if isinstance(value, str) and re.match(r"""\s*\[\s*(['"]|null|None)""", value):
        with suppress(UsageError):
            value = structure_of(value, "")
    return value if isinstance(value, list) and value and all(isinstance(x, str | None) for x in value) else None


def checked_text(value: str, name: str) -> str:
    if len(value) > MAX_CHARACTERS:
        raise UsageError(f"'{name}' has {len(value):,} characters, over the limit of {MAX_CHARACTERS:,}.")
    if re.search("[\ud800-\udfff]", value):
        raise UsageError(f"'{name}' holds half of a character, as if it had been cut inside an emoji.")
    return value


def as_chat(messages: Messages) -> Messages:
    """Makes plain text a user's message and its answer."""
    return [{**x, "role": {"prompt": "user", "completion": "assistant"}.get(x["role"], x["role"])} for x in messages]


def from_transcript(text: str) -> Messages | None:
    """Returns the turns of a text in the style of Anthropic's HH data, or None if it is no such transcript."""
    before, *parts = _SPEAKER.split(text)
    if before or parts[:1] != ["Human"] or parts[-2] != "Assistant":
        return None
    return [
        {"role": _ROLES[who.lower()], "content": said.strip()}
        for who, said in zip(parts[::2], parts[1::2], strict=True)
    ]


def _message(item: Any, name: str, unread: set[str]) -> dict[str, Any]:
    item = {key: value for key, value in item.items() if value is not None} if isinstance(item, dict) else {}
    role, content = str(item.get("role", item.get("from"))).lower(), item.get("content", item.get("value"))
    kept = {key: item[key] for key in _KEPT if item.get(key)}
    if role == "function_call":
        calls = structure_of(content, name)
        kept["tool_calls"] = [
            {"type": "function", "function": x} for x in (calls if isinstance(calls, list) else [calls])
        ]
        content = None
    if "tool_calls" in kept:
        kept["tool_calls"], content = [_call(x, name) for x in structure_of(kept["tool_calls"], name)], content or ""
    if isinstance(content, list) and all(isinstance(x, dict) and isinstance(x.get("text"), str) for x in content):
        content = "".join(part["text"] for part in content)
    if role not in _ROLES or not isinstance(content, str):
        raise UsageError(
            f"Each message of '{name}' needs a role (system, user, assistant or tool) and text as content."
        )
    unread |= {f"{name}.{key}" for key in item if key not in _READ}
    return {"role": _ROLES[role], "content": checked_text(content, name), **kept}


def _call(call: Any, name: str) -> dict[str, Any]:
    """Returns a tool call as chat templates take it, with its arguments as a mapping and not as OpenAI's string."""
    function = call.get("function", call) if isinstance(call, dict) else None
    if not (isinstance(function, dict) and isinstance(function.get("name"), str)):
        raise UsageError(f"Each of the tool_calls in '{name}' needs a function with a name.")
    arguments = structure_of(function.get("arguments") or {}, name)
    known = {"id": call["id"]} if call.get("id") else {}
    return {**known, "type": "function", "function": {"name": function["name"], "arguments": arguments}}
