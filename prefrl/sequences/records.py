"""Turns from the responses of an OpenAI-compatible server."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from prefrl.sequences.joining import join
from prefrl.sequences.merging import Turn, token_array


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
