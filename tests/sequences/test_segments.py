import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from prefrl.sequences import block_causal_mask, cu_seqlens, position_ids, segment_ids, segment_sum, shifted_mask


@given(st.lists(st.integers(0, 6), max_size=12))
def test_ids_and_sums_equal_those_of_python_loops(lengths):
    assert position_ids(lengths).tolist() == [i for n in lengths for i in range(n)]
    assert segment_ids(lengths).tolist() == [i for i, n in enumerate(lengths) for _ in range(n)]
    bounds = cu_seqlens(lengths)
    assert bounds.dtype == np.int32
    assert bounds.tolist() == [sum(lengths[:i]) for i in range(len(lengths) + 1)]
    values = np.arange(sum(lengths))
    expected = [values[bounds[i] : bounds[i + 1]].sum() for i in range(len(lengths))]
    assert segment_sum(values, lengths).tolist() == segment_sum(torch.tensor(values), lengths).tolist() == expected


def test_sums_of_bytes_do_not_overflow():
    assert segment_sum(np.full(3, 200, np.uint8), [3]).tolist() == [600]


def test_attention_stays_within_a_sequence_and_looks_back_only():
    assert block_causal_mask(position_ids([2, 2])).astype(int).tolist() == [
        [1, 0, 0, 0],
        [1, 1, 0, 0],
        [0, 0, 1, 0],
        [0, 0, 1, 1],
    ]


def test_the_shifted_loss_never_crosses_a_boundary():
    assert shifted_mask(np.array([1, 1, 1, 0, 1]), position_ids([2, 3])).tolist() == [True, False, False, True]


def test_values_must_fill_the_lengths():
    with pytest.raises(ValueError, match=r"2 values.*add up to 3"):
        segment_sum(np.ones(2), [3])
