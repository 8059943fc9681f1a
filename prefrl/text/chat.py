"""Between messages and tokens, with a model's chat template where it has one."""

import hashlib
import json
import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from contextlib import suppress
from os.path import commonprefix
from typing import Any

import jinja2
import numpy as np
from gymnasium import spaces

from prefrl.core import Messages, Trajectory
from prefrl.errors import UsageError
from prefrl.formats.signature import Signature
from prefrl.sequences import Merged, Turn
from prefrl.text.messages import as_chat

POLICY_ROLES = ("assistant", "completion")
"""The roles of the messages that the policy writes. Plain text has the roles `prompt` and `completion`."""
_PLACEHOLDER = "PREFRL0REPLY"


class Chat:
    """Turns messages into tokens. A reply keeps the ids that were sampled, and only the text around it is tokenised."""

    def __init__(self, tokenizer: Any, model: Any = None) -> None:
        self.tokenizer = tokenizer
        self.templated = bool(tokenizer.chat_template)
        ends: Any = getattr(getattr(model, "generation_config", None), "eos_token_id", None)
        self._ends = {tokenizer.eos_token_id, *np.ravel(ends).tolist(), *self._closer()} - {None}
        digest = hashlib.sha256(json.dumps(sorted(tokenizer.get_vocab().items())).encode()).hexdigest()[:16]
        # A model's output may be wider than its tokeniser.
        token = spaces.Discrete(2**31 - 1)
        self.signature = Signature(spaces.Dict(token=token, reply=spaces.Discrete(2)), token, {"vocabulary": digest})

    def adapt(self, messages: Messages) -> Messages:
        """Turns plain text into a user's message and its answer, if the model has a chat template."""
        return as_chat(messages) if self.templated else messages

    def opening(self, messages: Messages) -> list[int]:
        """Returns what comes before the first reply."""
        tokens = self.tokenizer.encode(self._render(messages), add_special_tokens=not self.templated, verbose=False)
        return tokens or self._start()

    def following(self, before: Messages, reply: Sequence[int], after: Messages) -> list[int]:
        """Returns what comes between a reply to `before` and the next one."""
        text = self._render([*before, {"role": "assistant", "content": _PLACEHOLDER}, *after])
        if _PLACEHOLDER not in text:
            raise UsageError("This model's chat template drops earlier replies, so its turns cannot be merged.")
        tokens = self._encode(text.rpartition(_PLACEHOLDER)[2])
        said = reply[-1:] == tokens[:1] and not self.text(tokens[:1]).strip()  # The reply may have closed itself.
        return tokens[1:] if said else tokens

    def ends(self, reply: Sequence[int], before: Messages) -> bool:
        """Returns whether a reply is finished. Without a template, a speaker's turn is one line."""
        by_line = not self.templated and before[-1]["role"] != "prompt"
        return reply[-1] in self._ends or (by_line and "\n" in self.text(reply[-1:]))

    def message(self, reply: Sequence[int], before: Messages) -> dict[str, str]:
        if before[-1]["role"] == "prompt":
            return {"role": "completion", "content": self.text(reply)}
        return {"role": "assistant", "content": self.text(reply).strip()}

    def text(self, tokens: Sequence[int]) -> str:
        return self.tokenizer.decode(tokens, skip_special_tokens=True)

    def whole(self, messages: Messages, limit: int | None = None) -> list[int]:
        """Returns a finished conversation as transformers and TRL give it to a reward model, or its last tokens."""
        if self.templated:
            text = self._render(as_chat(messages), prompting=False)
        elif all(x["role"] in ("prompt", "completion") for x in messages):
            text = "".join(x["content"] for x in messages)
        else:
            text = "\n".join(f"{x['role'].title()}: {_spelled(x)}" for x in as_chat(messages))
        self.tokenizer.truncation_side = "left"
        options = {"add_special_tokens": not self.templated, "truncation": bool(limit), "max_length": limit}
        return self.tokenizer.encode(text, **options, verbose=False) or self._start()

    def _start(self) -> list[int]:
        return [self.tokenizer.bos_token_id or self.tokenizer.eos_token_id or 0]

    def turns(self, prompt: Messages, rest: Messages) -> list[Turn]:
        """Returns the turns of a conversation that is known only as text. The replies in `prompt` count as context."""
        messages, turns, last = [*prompt, *rest], list[Turn](), 0
        if self.templated:
            return self._templated_turns(messages, len(prompt))
        for place, message in enumerate(rest, len(prompt)):
            if message["role"] not in POLICY_ROLES:
                continue
            if turns:
                context = self.following(messages[:last], turns[-1].response, messages[last + 1 : place])
            else:
                context = self.opening(messages[:place])
            reply = self._encode(" " * (message["role"] == "assistant") + _spelled(message))
            reply = reply or [self.tokenizer.eos_token_id or 0]
            turns.append(Turn(context, reply, np.zeros(len(reply))))
            last = place
        return turns

    def _templated_turns(self, messages: Messages, given: int) -> list[Turn]:
        """Tokenises the whole conversation as the template renders it, and then finds the replies in there."""
        text = self._render(messages, prompting=False)
        _require_rendered(messages, text)
        encoded = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        tokens, ends, turns, done = encoded["input_ids"], [end for _, end in encoded["offset_mapping"]], [], 0
        for place in (x for x in range(given, len(messages)) if messages[x]["role"] == "assistant"):
            # A template may render a turn otherwise once more follow, so only what the renderings share counts.
            before = commonprefix([text, self._render(messages[:place])]) if place else ""  # noqa: RUF071
            closed = self._render(messages[: place + 1], prompting=False)
            through = commonprefix([text, closed]).rstrip()  # noqa: RUF071
            start = max(min(bisect_right(ends, len(before)), len(tokens) - 1), done, 1)
            stop = max(bisect_right(ends, len(through)), start + 1)
            turns.append(Turn(tokens[done:start], tokens[start:stop], np.zeros(len(tokens[start:stop]))))
            done = stop
        return [*turns, Turn(tokens[done:], [], np.zeros(0))]

    def _closer(self) -> list[int]:
        """Returns the special token with which the template ends a reply, which a generation config may leave out."""
        if not self.templated:
            return []
        with suppress(UsageError):
            turn = [{"role": "user", "content": "?"}, {"role": "assistant", "content": _PLACEHOLDER}]
            tokens = self._encode(self._render(turn, prompting=False).rpartition(_PLACEHOLDER)[2].strip())[:1]
            return [token for token in tokens if not self.text([token])]
        return []

    def _encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False, verbose=False)

    def _render(self, messages: Messages, prompting: bool = True) -> str:
        if self.templated:
            options = {"tools": messages[0].get("tools"), "add_generation_prompt": prompting} if messages else {}
            try:
                return self.tokenizer.apply_chat_template(messages, tokenize=False, **options)
            except (jinja2.TemplateError, IndexError, TypeError, ValueError) as error:
                raise UsageError(f"The model's chat template refuses these messages: {error}") from None
        if [x["role"] for x in messages] == ["prompt"]:
            return messages[0]["content"]
        return "".join(f"{x['role'].title()}: {_spelled(x)}\n" for x in as_chat(messages)) + "Assistant:"


def _spelled(message: Mapping[str, Any]) -> str:
    """Returns a message for a model without a template, which gets tools and their calls as JSON."""
    extras = (json.dumps(message[key], ensure_ascii=False) for key in ("tools", "tool_calls") if key in message)
    return " ".join(filter(None, [message.get("reasoning_content"), message["content"], *extras]))


def _require_rendered(messages: Messages, text: str) -> None:
    """Refuses a template that leaves out a part of the conversation without a word."""
    for message in messages:
        if message["role"] in ("system", "tool") and not _shows(text, message["content"]):
            raise UsageError(f"The model's chat template leaves out the {message['role']} message.")
        for key in ("tools", "tool_calls"):
            names = (x.get("function", x).get("name", "") for x in message.get(key, ()) if isinstance(x, dict))
            if not all(_shows(text, name) for name in names):
                raise UsageError(f"The model's chat template leaves out the {key}. Use a model that renders them.")


def _shows(text: str, part: str) -> bool:
    """A template may trim or escape what it renders, so the longest word stands for the whole."""
    return max(re.findall(r"[A-Za-z0-9_]+", part), key=len, default="") in text


def trajectory_of(sample: Merged, messages: Messages, episode: int = 0) -> Trajectory:
    """Makes a trajectory in which each token after the first is a step. `reply` flags those that the policy wrote."""
    tokens = sample.tokens.astype(np.int32)
    return Trajectory(
        {"obs.token": tokens, "obs.reply": sample.loss_mask}, tokens[1:], episode=episode, messages=messages
    )
