"""Between messages and tokens, with a model's chat template where it has one."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

import jinja2
import numpy as np
from gymnasium import spaces

from prefrl.core import Messages, Trajectory
from prefrl.errors import UsageError
from prefrl.formats.signature import Signature
from prefrl.sequences import Merged, Turn

OWN_ROLES = ("assistant", "completion")
"""`prompt` and `completion` are the roles of plain text, which is continued as it is."""
_CHAT_ROLES = {"prompt": "user", "completion": "assistant"}
_PLACEHOLDER = "PREFRL0REPLY"


class Chat:
    """A reply keeps the ids that were sampled. Only the text around the replies is ever tokenised."""

    def __init__(self, tokenizer: Any, model: Any = None) -> None:
        self.tokenizer = tokenizer
        self.templated = bool(tokenizer.chat_template)
        ends: Any = getattr(getattr(model, "generation_config", None), "eos_token_id", None)
        self._ends = {tokenizer.eos_token_id, *np.ravel(ends).tolist()} - {None}
        digest = hashlib.sha256(json.dumps(sorted(tokenizer.get_vocab().items())).encode()).hexdigest()[:16]
        # A model's output may be wider than its tokeniser.
        token = spaces.Discrete(2**31 - 1)
        self.signature = Signature(spaces.Dict(token=token, reply=spaces.Discrete(2)), token, {"vocabulary": digest})

    def adapt(self, messages: Messages) -> Messages:
        """Turns plain text into a user's message and its answer, if the model has a chat template."""
        return [{**x, "role": _CHAT_ROLES.get(x["role"], x["role"])} for x in messages] if self.templated else messages

    def opening(self, messages: Messages) -> list[int]:
        """Returns what comes before the first reply."""
        tokens = self.tokenizer.encode(self._render(messages), add_special_tokens=not self.templated, verbose=False)
        return tokens or [self.tokenizer.bos_token_id or self.tokenizer.eos_token_id or 0]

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

    def turns(self, prompt: Messages, rest: Messages) -> list[Turn]:
        """Returns the turns of a conversation that is known only as text. The replies in `prompt` count as context."""
        messages, turns, last = [*prompt, *rest], list[Turn](), 0
        for place, message in enumerate(rest, len(prompt)):
            if message["role"] not in OWN_ROLES:
                continue
            if turns:
                context = self.following(messages[:last], turns[-1].response, messages[last + 1 : place])
            else:
                context = self.opening(messages[:place])
            spaced = message["role"] == "assistant" and not self.templated
            reply = self._encode(" " * spaced + message["content"])
            if self.templated or not reply:
                reply.append(self.tokenizer.eos_token_id or 0)
            turns.append(Turn(context, reply, np.zeros(len(reply))))
            last = place
        return turns

    def _encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False, verbose=False)

    def _render(self, messages: Messages) -> str:
        if self.templated:
            try:
                return self.tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
            except (jinja2.TemplateError, IndexError, ValueError) as error:
                raise UsageError(f"The model's chat template refuses these messages: {error}") from None
        if [x["role"] for x in messages] == ["prompt"]:
            return messages[0]["content"]
        return (
            "".join(f"{_CHAT_ROLES.get(x['role'], x['role']).title()}: {x['content']}\n" for x in messages)
            + "Assistant:"
        )


def trajectory_of(sample: Merged, messages: Messages, episode: int = 0) -> Trajectory:
    """Makes a trajectory in which each token after the first is a step. `reply` marks those that the policy wrote."""
    tokens = sample.tokens.astype(np.int32)
    return Trajectory(
        {"obs.token": tokens, "obs.reply": sample.loss_mask}, tokens[1:], episode=episode, messages=messages
    )
