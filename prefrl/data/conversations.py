"""Prompts, and chosen and rejected replies, in the forms in which people keep them."""

import ast
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import takewhile
from os.path import commonprefix
from pathlib import Path
from typing import Any

from prefrl.core import Comparison, Messages
from prefrl.data.tables import read_rows, read_text
from prefrl.errors import UsageError
from prefrl.formats.storage import replacing

_PROMPT_COLUMNS = ("prompt", "question", "instruction", "input")
_ROLES = {
    "human": "user",
    "gpt": "assistant",
    "user": "user",
    "assistant": "assistant",
    "system": "system",
    "tool": "tool",
}


def read_prompts(location: str | Path) -> list[Messages]:
    """Reads a prompt from each line of a `.txt` file, or each row of a table. A final reply is left out."""
    path, columns, prompts = Path(location).expanduser(), (*_PROMPT_COLUMNS, "messages", "text"), []
    if ".txt" in path.name.lower():
        rows: Iterable[tuple[int, Any]] = (x for x in enumerate(map(str.strip, read_text(path).split("\n")), 1) if x[1])
    else:
        rows = read_rows(path, columns)
    for line, row in rows:
        try:
            if isinstance(row, UsageError):
                raise row
            prompt = _prompt(row, columns) if isinstance(row, Mapping) else _messages(row, "prompt", "prompt")
            prompt = prompt[:-1] if prompt and prompt[-1]["role"] == "assistant" else prompt
            if not (prompt and prompt[-1]["content"].strip()):
                raise UsageError(f"It has no text under any of {', '.join(columns)}.")
        except UsageError as error:
            raise UsageError(f"{path}, line {line}: {error}") from None
        prompts.append(prompt)
    if not prompts:
        raise UsageError(f"{path} has no prompts.")
    return prompts


def parse_pair(row: Any) -> tuple[Messages, Messages, Messages]:
    """Returns the prompt, and what follows it on the chosen and on the rejected side."""
    if not isinstance(row, Mapping):
        raise UsageError(f"Expected an object with 'chosen' and 'rejected', not {row!r:.40}.")
    if {"first", "second", "p_first"} <= row.keys():
        raise UsageError("These labels point into episodes. Add episodes=FILE fragment_length=N.")
    for name in ("chosen", "rejected"):
        if name not in row:
            raise UsageError(f"It has no '{name}', only {', '.join(row) or 'nothing'}.")
        if row[name] is None or row[name] in ("", []):
            raise UsageError(f"'{name}' is empty.")
    prompt, sides = _prompt(row, _PROMPT_COLUMNS), [_messages(row[x], x, "completion") for x in ("chosen", "rejected")]
    if {side[0]["role"] for side in sides} == {"completion"}:
        if not prompt:
            return _split_text(sides[0][0]["content"], sides[1][0]["content"])
        if prompt[0]["role"] == "prompt":
            return prompt, sides[0], sides[1]
    # A side that opens with a reply follows the prompt. Any other is the whole conversation.
    first, second = (_as_chat(prompt + x if x[0]["role"] in ("assistant", "completion") else x) for x in sides)
    for name, whole in (("chosen", first), ("rejected", second)):
        if whole[-1]["role"] != "assistant":
            raise UsageError(f"'{name}' ends with a message of the {whole[-1]['role']}, not with a reply.")
    shared = len(list(takewhile(lambda x: x[0] == x[1], zip(first[:-1], second[:-1], strict=False))))
    return first[:shared], first[shared:], second[shared:]


def write_pairs(path: Path, comparisons: Iterable[Comparison]) -> Counter[str]:
    """Writes JSONL with an explicit prompt, as TRL takes it. Ties and skips have no place there, and are counted."""
    counts: Counter[str] = Counter()
    with replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
        for comparison in comparisons:
            kind = {None: "skips", 0.5: "ties"}.get(comparison.p_first, "written")
            counts[kind] += 1
            if kind == "written":
                sides = [x.messages or [] for x in (comparison.query.first, comparison.query.second)]
                chosen, rejected = sides if (comparison.p_first or 0) > 0.5 else sides[::-1]
                row: dict[str, Any]
                if chosen[-1]["role"] == "completion":
                    row = {
                        "prompt": chosen[0]["content"],
                        "chosen": chosen[1]["content"],
                        "rejected": rejected[1]["content"],
                    }
                else:
                    parts = parse_pair({"chosen": chosen, "rejected": rejected})
                    row = dict(zip(("prompt", "chosen", "rejected"), parts, strict=True))
                file.write(json.dumps(row) + "\n")
    return counts


def _prompt(row: Mapping[str, Any], columns: tuple[str, ...]) -> Messages:
    name = next((name for name in columns if row.get(name)), None)
    prompt = _messages(row[name], name, "prompt") if name else []
    if name == "instruction" and row.get("input") and isinstance(row["input"], str):
        prompt[-1]["content"] += f"\n\n{row['input']}"
    if prompt and row.get("system") and isinstance(row["system"], str):
        return [{"role": "system", "content": row["system"]}, *_as_chat(prompt)]
    return prompt


def _messages(value: Any, name: str, role: str) -> Messages:
    """`role` is that of a plain string. A table's cell may hold a list as JSON, or as Python prints it."""
    if isinstance(value, str) and re.match(r"""\s*\[\s*\{\s*['"](role|content|from|value)['"]""", value):
        for parse in (json.loads, lambda x: ast.literal_eval(re.sub(r"\}\n \{", "}, {", x.strip()))):
            with suppress(ValueError, SyntaxError):
                return _messages(parse(value), name, role)
        raise UsageError(f"'{name}' looks like a list of messages, but cannot be read as one.")
    if isinstance(value, str):
        return [{"role": role, "content": _text(value, name)}]
    if not isinstance(value, list | dict) or not value:
        raise UsageError(f"'{name}' must be a string or a list of messages, not {value!r:.40}.")
    return [_message(item, name) for item in (value if isinstance(value, list) else [value])]


def _message(item: Any, name: str) -> dict[str, str]:
    item = item if isinstance(item, dict) else {}
    role, content = str(item.get("role", item.get("from"))).lower(), item.get("content", item.get("value"))
    if isinstance(content, list) and all(isinstance(x, dict) and isinstance(x.get("text"), str) for x in content):
        content = "".join(part["text"] for part in content)
    if role not in _ROLES or not isinstance(content, str):
        raise UsageError(
            f"Each message of '{name}' needs a role (system, user, assistant or tool) and text as content."
        )
    return {"role": _ROLES[role], "content": _text(content, name)}


def _text(value: str, name: str) -> str:
    if re.search("[\ud800-\udfff]", value):
        raise UsageError(f"'{name}' holds half of a character, as if it had been cut inside an emoji.")
    return value


def _as_chat(messages: Messages) -> Messages:
    return [{**x, "role": {"prompt": "user", "completion": "assistant"}.get(x["role"], x["role"])} for x in messages]


def _split_text(chosen: str, rejected: str) -> tuple[Messages, Messages, Messages]:
    """Splits two texts into a prompt, which is the whole words that both begin with, and their two endings."""
    common = commonprefix([chosen, rejected])  # noqa: RUF071 (these are not paths)
    prompt = common[: max(common.rfind(" "), common.rfind("\n"), 0)]
    first, second = ([{"role": "completion", "content": text[len(prompt) :]}] for text in (chosen, rejected))
    return [{"role": "prompt", "content": prompt}], first, second
