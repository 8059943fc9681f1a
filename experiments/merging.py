"""`merge` beside a pairwise, deep-copying fold of lists: python -m experiments.merging."""

import copy
from functools import reduce
from typing import Any

import numpy as np

from experiments.record import best_seconds, write
from prefrl.sequences import Turn, merge, turns_from_records

TOKENS_PER_TURN = 150_000 // 70 + 1


def conversation(count: int) -> list[Turn]:
    rng, half = np.random.default_rng(0), TOKENS_PER_TURN // 2
    return [
        Turn(*(rng.integers(50_000, size=n, dtype=np.int32) for n in (TOKENS_PER_TURN - half, half)), logprobs)
        for logprobs in -rng.random((count, half), np.float32)
    ]


def as_lists(turn: Turn) -> dict[str, list[Any]]:
    context, response = len(turn.context), len(turn.response)
    return {
        "tokens": turn.context.tolist() + turn.response.tolist(),
        "loss_mask": [0] * context + [1] * response,
        "logprobs": [0.0] * context + turn.logprobs.tolist(),
        "versions": [-1] * context + [turn.version] * response,
    }


def fold(left: dict[str, list[Any]], right: dict[str, list[Any]]) -> dict[str, list[Any]]:
    left, right = copy.deepcopy(left), copy.deepcopy(right)
    return {key: left[key] + right[key] for key in left}


def as_records(turns: list[Turn]) -> list[dict[str, Any]]:
    """As parsed from JSON: lists, with the whole prompt in each record."""
    records, history = [], []
    for turn in turns:
        prompt, response = history + turn.context.tolist(), turn.response.tolist()
        logprobs = {"content": [{"logprob": value} for value in turn.logprobs.tolist()]}
        records.append({"prompt_token_ids": prompt, "choices": [{"token_ids": response, "logprobs": logprobs}]})
        history = prompt + response
    return records


def cold_seconds(turns: list[Turn]) -> float:
    """With the caches flushed. Otherwise repeats of 70 turns run from cache, which 700 overflow."""
    ballast, times = np.zeros(200_000_000, np.uint8), []
    for _ in range(40):
        ballast += 1
        times.append(best_seconds(lambda: merge(turns), 1))
    return float(np.median(times))


def main() -> None:
    turns, longer = conversation(70), conversation(700)
    lists, records, merged = list(map(as_lists, turns)), as_records(turns), merge(turns)
    assert all(getattr(merged, key).tolist() == column for key, column in reduce(fold, lists).items())
    assert np.array_equal(merge(turns_from_records(records)).tokens, merged.tokens)
    folding = best_seconds(lambda: reduce(fold, lists), 2)
    arrays, ten_times = (best_seconds(lambda x=x: merge(x), 200) for x in (turns, longer))
    cold = cold_seconds(turns)
    from_records = best_seconds(lambda: merge(turns_from_records(records)), 5)
    write(
        "merging",
        {
            "tokens": len(merged.tokens),
            "fold_seconds": folding,
            "merge_seconds": arrays,
            "speed_ratio": folding / arrays,
            "speed_ratio_cold": folding / cold,
            "cost_per_token_at_700_turns": ten_times / 10 / arrays,
            "cost_per_token_at_700_turns_cold": cold_seconds(longer) / 10 / cold,
            "record_tokens": sum(len(x["prompt_token_ids"]) + len(x["choices"][0]["token_ids"]) for x in records),
            "records_seconds": from_records,
            "records_speed_ratio": folding / from_records,
        },
    )


if __name__ == "__main__":
    main()
