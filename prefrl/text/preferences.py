"""Reads a row of a preference file in any of the common layouts, and keeps track of the columns that it leaves out."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from os.path import commonprefix
from typing import Any, NamedTuple

from prefrl.config.sections import ColumnSettings
from prefrl.core import Messages
from prefrl.errors import UsageError
from prefrl.text.messages import as_chat, checked_text, from_transcript, messages_of, structure_of, turns_of

PROMPT_COLUMNS = ("prompt", "conversations", "messages", "question", "instruction", "input", "context", "query")
_BY_LETTER = {"model_a": 1.0, "a": 1.0, "model_b": 0.0, "b": 0.0, "tie": 0.5, "tie (bothbad)": 0.5, "both_bad": 0.5}
_SPEAKERS = ("user", "assistant")
_ARENA_FLAGS = {"winner_model_a": 1.0, "winner_model_b": 0.0, "winner_tie": 0.5}


@dataclass(frozen=True)
class Layout:
    first: str
    second: str
    winner: str | None = None
    """Without this column, the first side has won."""
    values: Mapping[str, float] = field(default_factory=dict)
    """The label that each value of `winner` stands for."""
    strongest: int | None = None
    """If given, `winner` is a strength, from minus this for the first side up to this for the second."""


LAYOUTS = (
    Layout("chosen", "rejected"),
    Layout("chosen_response", "rejected_response"),
    Layout("preferred_output", "non_preferred_output"),
    Layout("response_j", "response_k"),
    Layout("conversation_a", "conversation_b", "winner", _BY_LETTER),
    Layout("response_a", "response_b", "winner", _BY_LETTER),
    Layout("human_ref_a", "human_ref_b", "labels", {"1": 1.0, "0": 0.0}),
    Layout("response_0", "response_1", "better_response_id", {"0": 1.0, "1": 0.0}),
    Layout("response1", "response2", "overall_preference", strongest=3),
    Layout("response_1", "response_2", "preference_strength", strongest=3),
)


@dataclass(frozen=True)
class Preference:
    prompt: Messages
    first: Messages
    second: Messages
    p_first: float
    kind: str
    """The name of the kind of answer."""


class RowReader:
    """Reads a file's rows. With `for_chat`, the model has a chat template, and transcripts are split into turns."""

    def __init__(self, columns: ColumnSettings, for_chat: bool = False) -> None:
        self._columns, self._for_chat = columns, for_chat
        self._prompts = (columns.prompt.lower(),) if columns.prompt else PROMPT_COLUMNS
        self.layouts = (_named_layout(columns),) if columns.first or columns.second or columns.winner else LAYOUTS
        self.unread: set[str] = set()
        """The columns that have held something which no model will see."""

    def preference(self, row: Any) -> Preference:
        if not isinstance(row, Mapping):
            raise UsageError(f"Expected an object with 'chosen' and 'rejected', not {row!r:.40}.")
        cells, layout = dict(row), self._layout_of(row)
        for name in (layout.first, layout.second):
            if cells[name] is None or cells[name] == []:
                raise UsageError(f"'{name}' is empty.")
        self._join_turns(cells, layout)
        sides = {x: messages_of(cells.pop(x), x, "completion", self.unread) for x in (layout.first, layout.second)}
        label = _label(cells, layout)
        context = self._context(cells, self._prompts, list(sides.values()))
        return Preference(*self._divided(*context, sides), label, "strength" if layout.strongest else "pairs")

    def prompt(self, row: Any) -> Messages:
        """Returns the prompt of a row of any kind. A reply at the end of a conversation is left out."""
        if isinstance(row, Mapping) and (layout := next((x for x in self.layouts if x.first in row), None)):
            listed = {x: turns[0] for x in self._prompts if (turns := turns_of(row.get(x)))}
            row = {**row, **listed} if turns_of(row[layout.first]) else row  # Later turns answer another model.
        if not isinstance(row, Mapping):
            prompt = messages_of(row, "prompt", "prompt", self.unread)
        elif not (prompt := _preceded(*self._context(dict(row), (*self._prompts, "text")))):
            prompt = self.preference(row).prompt if any(x.first in row for x in self.layouts) else []
        prompt = prompt[:-1] if prompt and prompt[-1]["role"] == "assistant" else prompt
        if not (prompt and prompt[-1]["content"].strip()) or prompt[-1]["role"] == "system":
            raise UsageError(f"It has no text under any of {', '.join(self._prompts)} or text.")
        return prompt

    def _join_turns(self, cells: dict[str, Any], layout: Layout) -> None:
        """Makes each side a conversation where the cells are lists with a text for each turn, as Arena's are."""
        name = next((x for x in self._prompts if cells.get(x)), "")
        asked, sides = turns_of(cells.get(name)), {x: turns_of(cells[x]) for x in (layout.first, layout.second)}
        if not (asked and any(sides.values())):
            return
        for side, replies in sides.items():
            if not replies or len(replies) != len(asked):
                raise UsageError(f"'{name}' has {len(asked)} turns, but '{side}' is no list of as many replies.")
            if None in (*asked, *replies):
                raise UsageError(f"A turn of '{name if None in asked else side}' is null.")
            turns = zip(asked, replies, strict=True)
            cells[side] = [{"role": x, "content": y} for turn in turns for x, y in zip(_SPEAKERS, turn, strict=True)]
        cells[name] = None

    def _layout_of(self, row: Mapping[str, Any]) -> Layout:
        for layout in self.layouts:
            if layout.first in row and layout.second in row:
                return layout
        if {"first", "second", "p_first"} <= row.keys():
            raise UsageError("These labels point into episodes. Add episodes=FILE fragment_length=N.")
        missing = next(name for name in (self.layouts[0].first, self.layouts[0].second) if name not in row)
        raise UsageError(
            f"It has no '{missing}', only {', '.join(row) or 'nothing'}. columns.prompt=, columns.first=, "
            "columns.second= and columns.winner= name other columns."
        )

    def _context(
        self, cells: dict[str, Any], columns: tuple[str, ...], sides: Sequence[Messages] = ()
    ) -> tuple[Messages, Any, Messages]:
        """Takes the system message, the tools and the prompt out of `cells`, and notes what remains as unread."""
        if self._columns.prompt and columns[0] not in cells:
            raise UsageError(f"It has no '{columns[0]}', which columns.prompt names.")
        if isinstance(cells.get("input"), dict) and "messages" in cells["input"]:  # As OpenAI's service takes it.
            cells |= cells.pop("input")
        name = next(
            (x for x in (*columns, "history") if cells.get(x) and (x != "history" or not _is_pairs(cells[x]))), None
        )
        prompt = messages_of(cells.pop(name), name, "prompt", self.unread) if name else []
        if name and sides:
            prompt = self._without_reply(prompt, name, sides)
        if name == "instruction" and cells.get("input") and isinstance(cells["input"], str):
            prompt[-1]["content"] += f"\n\n{checked_text(cells.pop('input'), 'input')}"
        if prompt and _is_pairs(cells.get("history")):
            earlier = [
                {"role": role, "content": x}
                for pair in cells.pop("history")
                for role, x in zip(_SPEAKERS, pair, strict=True)
            ]
            prompt = messages_of(earlier, "history", "prompt", self.unread) + as_chat(prompt)
        has_system = cells.get("system") and isinstance(cells["system"], str)
        system = [{"role": "system", "content": checked_text(cells.pop("system"), "system")}] if has_system else []
        tools = structure_of(cells.pop("tools", None) or None, "tools")
        self.unread |= {name for name, value in cells.items() if value not in (None, "", []) and name}
        return system, tools, prompt

    def _without_reply(self, prompt: Messages, name: str, sides: Sequence[Messages]) -> Messages:
        """Returns the prompt of the column `name` without a reply to it, which UltraFeedback's `messages` end with."""
        if prompt[-1]["role"] != "assistant":
            copied = any(side[0]["content"] == prompt[0]["content"] for side in sides)
            return [] if copied and prompt[0]["role"] == "prompt" and from_transcript(prompt[0]["content"]) else prompt
        said, first, second = map(_said, (prompt, *sides))
        for side, other in ((first, second), (second, first)):
            if said[-len(side) :] == side:  # If the other side is a bare reply, it still needs this side's question.
                return prompt[: -1 if other[0].role == "assistant" != side[0].role else -len(side)]
        is_history = said[-1] in (*first, *second) or (first[0].role != "assistant" and first[0] not in said)
        begins_the_replies = name == "prompt" and first[0].role == "assistant"  # TRL's prompts may do so.
        if is_history or begins_the_replies:
            return prompt
        self.unread.add(f"the last reply of {name}")
        return prompt[:-1]

    def _divided(
        self, system: Messages, tools: Any, prompt: Messages, sides: Mapping[str, Messages]
    ) -> tuple[Messages, Messages, Messages]:
        """Returns what both sides begin with, and what follows it on each."""
        replies = list(sides.values())
        if {x["role"] for x in (*prompt, *replies[0], *replies[1])} <= {"prompt", "completion"}:
            start, texts = "".join(x["content"] for x in prompt), [side[0]["content"] for side in replies]
            if start and all(text.startswith(start) and text != start for text in texts):
                texts = [text[len(start) :] for text in texts]
            turns = [from_transcript(start + text) for text in texts]
            if self._for_chat and turns[0] and turns[1]:
                prompt, replies = [], [turns[0], turns[1]]
            else:
                prompt, *replies = _plain_text(start, *texts)
                if not (system or tools):
                    return prompt, replies[0], replies[1]
        first, second = (_preceded(system, tools, self._whole(prompt, side)) for side in replies)
        for name, whole in zip(sides, (first, second), strict=True):
            if whole[-1]["role"] != "assistant":
                raise UsageError(f"'{name}' ends with a message of the {whole[-1]['role']}, not with a reply.")
        shared = len(list(takewhile(lambda x: x[0] == x[1], zip(first[:-1], second[:-1], strict=False))))
        return first[:shared], first[shared:], second[shared:]

    def _whole(self, prompt: Messages, side: Messages) -> Messages:
        """Returns the prompt followed by the side, or the side alone if that repeats the prompt."""
        prompt, side = as_chat(prompt), as_chat(side)
        said = {x["content"].strip() for x in side[:-1]}
        if side[0]["role"] == "assistant" or not any(x["content"].strip() in said for x in prompt):
            return prompt + side
        lacking = [x for x in prompt if x["content"].strip() not in said]
        asked, whole = ([x for x in _said(messages) if x.role != "system"] for messages in (prompt, side))
        if asked[:1] == whole[:1] and len(whole) > len(asked):  # It may differ from the prompt in earlier replies.
            lacking = [x for x in lacking if x["role"] == "system"]
        return lacking + side


class _Said(NamedTuple):
    role: str
    text: str
    tool_calls: Any


def _said(messages: Messages) -> list[_Said]:
    """Returns the messages in a form in which two copies of one are equal."""
    return [_Said(x["role"], x["content"].strip(), x.get("tool_calls")) for x in as_chat(messages)]


def _preceded(system: Messages, tools: Any, messages: Messages) -> Messages:
    """Puts the system message first, unless it is there already. The tools travel with the first message."""
    if not (messages and (system or tools)):
        return messages
    first, *rest = as_chat(messages if messages[:1] == system else system + messages)
    return [{**first, "tools": tools} if tools else first, *rest]


def _is_pairs(history: Any) -> bool:
    return isinstance(history, list) and bool(history) and all(isinstance(x, list) and len(x) == 2 for x in history)


def _plain_text(prompt: str, first: str, second: str) -> list[Messages]:
    """Without a prompt, it is the whole words that both texts begin with, or a transcript up to its last speaker."""
    if not prompt:
        common = commonprefix([first, second])  # noqa: RUF071 (these are not paths)
        speaker = common.rfind("\n\nAssistant:")
        prompt = common[
            : speaker + len("\n\nAssistant:") if speaker >= 0 else max(common.rfind(" "), common.rfind("\n"), 0)
        ]
        first, second = first[len(prompt) :], second[len(prompt) :]
    return [
        [{"role": role, "content": x}]
        for role, x in (("prompt", prompt), ("completion", first), ("completion", second))
    ]


def _word(value: Any) -> str:
    """Returns one spelling of a cell, so that 1, 1.0 and "1" are the same winner."""
    return str(value).strip().lower().removesuffix(".0")


def _label(cells: dict[str, Any], layout: Layout) -> float:
    if layout.winner is None:
        return 1.0
    if layout.winner not in cells and _ARENA_FLAGS.keys() <= cells.keys():
        flagged = [label for name, label in _ARENA_FLAGS.items() if _word(cells.pop(name)) in ("1", "true")]
        if len(flagged) != 1:
            raise UsageError(f"Exactly one of {', '.join(_ARENA_FLAGS)} must be 1.")
        return flagged[0]
    if layout.winner not in cells:
        raise UsageError(f"It has no '{layout.winner}'. Name the column that says who won with columns.winner=NAME.")
    word = _word(cells.pop(layout.winner))
    if limit := layout.strongest:
        with suppress(ValueError):
            if abs(strength := float(word)) <= limit:
                return (1 - strength / limit) / 2
        raise UsageError(f"'{layout.winner}' is {word!r:.40}, and not a number from {-limit} to {limit}.")
    if word not in layout.values:
        raise UsageError(
            f"'{layout.winner}' is {word!r:.40}, and not one of {', '.join(layout.values)}. Say what the values mean "
            "with columns.first_wins=, columns.second_wins= and columns.tie=."
        )
    return layout.values[word]


def _named_layout(columns: ColumnSettings) -> Layout:
    if not (columns.first and columns.second):
        raise UsageError("columns.first= and columns.second= must both name a column.")
    first, second = columns.first.lower(), columns.second.lower()
    # Digits are left out of the usual words, since data sets disagree on whether 0 or 1 means the first.
    usual = {**_BY_LETTER, "first": 1.0, "second": 0.0, first: 1.0, second: 0.0}
    given = {1.0: columns.first_wins, 0.0: columns.second_wins, 0.5: columns.tie}
    values = {
        _word(x): label
        for label, words in given.items()
        for x in (words if isinstance(words, list) else [words])
        if x is not None
    }
    if values and not columns.winner:
        raise UsageError("columns.first_wins, second_wins and tie need columns.winner=NAME.")
    return Layout(first, second, columns.winner and columns.winner.lower(), usual | values)
