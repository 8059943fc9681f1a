"""Merges a conversation's turns into one training sample, and reads turns from an OpenAI-compatible server."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from prefrl.sequences.arrays import Array, is_tensor, join


@dataclass(frozen=True, eq=False)
class Turn:
    """One reply, and what was put before it."""

    context: Array
    """The token ids that are new since the last response."""
    response: Array
    """The token ids as they were sampled, never a second tokenisation of their text."""
    logprobs: Array
    """The log-probability of each response token."""
    version: int = 0
    """The version of the weights that sampled the response."""
    truncated: bool = False
    """Whether a length limit cut the response off."""
    metadata: Mapping[str, Any] = field(default_factory=dict)


@dataclass(eq=False)
class Merged:
    """Four NumPy columns of equal length. It shares no memory with its turns."""

    tokens: np.ndarray
    loss_mask: np.ndarray
    """A mask that is 1 on responses and 0 on context."""
    logprobs: np.ndarray
    """The log-probability of each token, which is 0 on context."""
    versions: np.ndarray
    """The version of the weights behind each token, which is -1 on context."""
    metadata: list[dict[str, Any]]
    """The metadata of each merged turn."""
    truncated: bool
    """Whether the last merged turn was cut off."""
    dropped_turns: int
    """How many turns came after that one."""


def merge(turns: Iterable[Turn]) -> Merged:
    """Lays turns end to end, in time linear in the result.

        turn         context  response
        0            1 2      3
        1            4        5 6
        2                     7

        tokens       1 2 3 4 5 6 7
        loss_mask    0 0 1 0 1 1 1

    A truncated turn ends the sample: what follows answers a reply that was never finished.
    """
    turns = list(turns)
    kept = turns[: next((place + 1 for place, turn in enumerate(turns) if turn.truncated), len(turns))]
    pieces, sampled = [], []
    for place, turn in enumerate(kept):
        context = token_array(turn.context, f"The context of turn {place}")
        response = token_array(turn.response, f"The response of turn {place}")
        logprobs = _numpy(turn.logprobs)
        if logprobs.shape != response.shape:
            raise ValueError(
                f"Turn {place} has {len(response)} response tokens but {logprobs.size} log-probabilities"
                + ("." if logprobs.ndim == 1 else f" of shape {logprobs.shape}.")
            )
        pieces += [context, response]
        sampled.append(logprobs)

    token_type = np.result_type(*{piece.dtype for piece in pieces if piece.size} or {np.dtype(np.int64)})
    float_type = np.result_type(np.float32, *{x.dtype for x in sampled if x.size})
    tokens, loss_mask, all_logprobs, versions = _columns(
        sum(map(len, pieces)), token_type, np.int8, float_type, np.int32
    )
    join([piece for piece in pieces if piece.size] or [tokens], out=tokens)
    stop = 0
    for turn, context, logprobs in zip(kept, pieces[::2], sampled, strict=True):
        given, reply = slice(stop, stop + len(context)), slice(stop + len(context), stop + len(context) + len(logprobs))
        loss_mask[given], all_logprobs[given], versions[given] = 0, 0, -1
        loss_mask[reply], all_logprobs[reply], versions[reply] = 1, logprobs, turn.version
        stop = reply.stop
    return Merged(
        tokens,
        loss_mask,
        all_logprobs,
        versions,
        metadata=[_detach(turn.metadata) for turn in kept],
        truncated=bool(kept) and kept[-1].truncated,
        dropped_turns=len(turns) - len(kept),
    )


def _columns(rows: int, *dtypes: Any) -> list[np.ndarray]:
    """Allocates the columns in one block, since large separate ones would be paged in anew each time."""
    padded = -(-rows // 8) * 8
    edges = list(accumulate((padded * np.dtype(dtype).itemsize for dtype in dtypes), initial=0))
    block = np.empty(edges[-1], np.uint8)
    return [block[start:stop].view(dtype)[:rows] for (start, stop), dtype in zip(pairwise(edges), dtypes, strict=True)]


def token_array(tokens: Array, name: str) -> np.ndarray:
    array = _numpy(tokens)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise ValueError(f"{name} must be a flat list of token ids, not {array.dtype} of shape {array.shape}.")
    return array


def _numpy(values: Array) -> np.ndarray:
    if is_tensor(values):
        # NumPy has no bfloat16.
        narrow = values.is_floating_point() and values.element_size() < 4
        return (values.float() if narrow else values).numpy(force=True)
    return np.asarray(values)


def _detach(value: Any) -> Any:
    """Copies containers and arrays, once each. Other objects are shared."""
    if isinstance(value, Mapping):
        return {key: _detach(item) for key, item in value.items()}
    if type(value) in (list, tuple, set):
        return type(value)(map(_detach, value))
    if is_tensor(value):
        return value.clone()
    return value.copy() if isinstance(value, np.ndarray) else value


def turns_from_records(records: Iterable[Mapping[str, Any]]) -> list[Turn]:
    """Returns one turn per chat or text completion, each of which carries its whole prompt as token ids.

    A record has `prompt_token_ids` and one entry in `choices`, with `token_ids`, `logprobs` and
    `finish_reason`. Each prompt must begin with the previous prompt and response, id for id.
    The time is linear in the input, and the turns keep only the new part of each prompt.
    """
    turns: list[Turn] = []
    history = np.empty(0, np.int64)
    ended = False
    for place, record in enumerate(records):
        choices = _field(record, "choices", place)
        if len(choices) != 1:
            raise ValueError(f"Turn {place} has {len(choices)} choices. Keep the one that was continued.")
        choice = choices[0]
        holder = choice if choice.get("prompt_token_ids") is not None else record
        prompt = token_array(_field(holder, "prompt_token_ids", place), f"The prompt of turn {place}")
        response = token_array(_field(choice, "token_ids", place), f"The response of turn {place}")
        logprobs = _field(choice, "logprobs", place)
        if logprobs.get("content") is not None:
            sampled = [_field(token, "logprob", place) for token in logprobs["content"]]
        else:
            sampled = _field(logprobs, "token_logprobs", place)
        # `merge` drops and counts what follows a truncated turn, whatever became of its history.
        if not ended:
            _check_prefix(prompt, history, place)
        turns.append(
            Turn(
                context=prompt[len(history) :].copy(),
                response=response.copy(),
                logprobs=np.array(sampled, np.float64),
                version=record.get("weight_version", 0),
                truncated=choice.get("finish_reason") == "length",
                metadata={key: record[key] for key in ("id", "model") if key in record},
            )
        )
        ended = ended or turns[-1].truncated
        history = join([piece.astype(np.int64, copy=False) for piece in (prompt, response)])
    return turns


def _field(holder: Mapping[str, Any], name: str, place: int) -> Any:
    if holder.get(name) is None:
        raise ValueError(f"Turn {place} has no {name!r}. Ask the server for token ids and log-probabilities.")
    return holder[name]


def _check_prefix(prompt: np.ndarray, history: np.ndarray, place: int) -> None:
    shared = min(len(prompt), len(history))
    changed = np.flatnonzero(prompt[:shared] != history[:shared])
    if changed.size or shared < len(history):
        position = changed[0] if changed.size else shared
        found = f"token {prompt[position]}" if changed.size else "ended"
        raise ValueError(
            f"Turn {place} rewrites the history: at position {position} its prompt has {found} where "
            f"token {history[position]} stood. Send sampled ids back as they are, or start a new "
            "sample at this turn."
        )
