import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from prefrl.sequences import Turn, merge, turns_from_records

ids = st.lists(st.integers(0, 50_000), max_size=5)


def record(prompt, response, finish="stop", **extra):
    logprobs = {"content": [{"logprob": -token / 8} for token in response]}
    choice = {"token_ids": response, "logprobs": logprobs, "finish_reason": finish}
    return {"prompt_token_ids": prompt, "choices": [choice], **extra}


def test_three_turns_become_one_sample():
    merged = merge([Turn([1, 2], [3], [-0.5]), Turn([4], [5, 6], [-1, -2], version=3), Turn([], [7], [-4], 4)])
    assert merged.tokens.tolist() == [1, 2, 3, 4, 5, 6, 7]
    assert merged.tokens.dtype.kind == "i"
    assert merged.loss_mask.tolist() == [0, 0, 1, 0, 1, 1, 1]
    assert merged.logprobs.tolist() == [0, 0, -0.5, 0, -1, -2, -4]
    assert merged.versions.tolist() == [-1, -1, 0, -1, 3, 3, 4]


@given(st.lists(st.tuples(ids, ids), max_size=6))
def test_records_with_whole_prompts_merge_to_the_conversation(exchanges):
    history, mask, records = [], [], []
    for context, response in exchanges:
        records.append(record(history + context, response))
        history = history + context + response
        mask += [0] * len(context) + [1] * len(response)
    before = copy.deepcopy(records)
    merged = merge(turns_from_records(records))
    assert (merged.tokens.tolist(), merged.loss_mask.tolist()) == (history, mask)
    assert merged.logprobs.tolist() == [-token / 8 * kept for token, kept in zip(history, mask, strict=True)]
    assert records == before


@pytest.mark.parametrize("convert", [np.array, torch.tensor])
def test_changing_the_result_leaves_the_turns_alone(convert):
    turn = Turn(convert([1])[:0], convert([2, 3]), convert([-1.0, -2.0]), metadata={"tools": ["a"]})
    merged = merge([turn])
    merged.tokens[:] = merged.logprobs[:] = 0
    merged.metadata[0]["tools"].append("b")
    assert (turn.response.tolist(), turn.logprobs.tolist(), turn.metadata) == ([2, 3], [-1, -2], {"tools": ["a"]})


def test_a_reply_that_was_tokenised_again_is_refused_by_turn_and_position():
    with pytest.raises(ValueError, match=r"Turn 1 rewrites.*position 2.*token 34 where token 3 stood"):
        turns_from_records([record([1, 2], [3, 4]), record([1, 2, 34, 5], [6])])


def test_a_shortened_history_is_refused():
    with pytest.raises(ValueError, match=r"Turn 1 rewrites.*position 2"):
        turns_from_records([record([1, 2], [3]), record([1, 2], [6])])


def test_a_truncated_middle_turn_ends_the_sample_and_is_counted():
    merged = merge(turns_from_records([record([1], [2]), record([1, 2], [3], "length"), record([9], [4])]))
    assert (merged.tokens.tolist(), merged.truncated, merged.dropped_turns) == ([1, 2, 3], True, 1)


def test_logprobs_one_short_give_both_lengths():
    with pytest.raises(ValueError, match="Turn 0 has 3 response tokens but 2 log-probabilities"):
        merge([Turn([1], [2, 3, 4], [-1, -1])])


def test_records_keep_their_version_and_id():
    merged = merge(turns_from_records([record([1], [2], id="a", weight_version=7, usage={})]))
    assert (merged.versions.tolist(), merged.metadata) == ([-1, 7], [{"id": "a"}])


def test_a_record_without_ids_says_what_to_ask_for():
    with pytest.raises(ValueError, match="Turn 0 has no 'prompt_token_ids'"):
        turns_from_records([record(None, [2])])
