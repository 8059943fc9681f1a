import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefrl.sequences import gather, pack

cases = st.integers(1, 40).flatmap(lambda n: st.tuples(st.lists(st.integers(0, n), max_size=80), st.just(n)))


def rows_of(packing):
    return [packing.indices[a:b].tolist() for a, b in zip(packing.row_offsets, packing.row_offsets[1:], strict=False)]


def naive(lengths, limit):
    rows = []
    for index in sorted(range(len(lengths)), key=lambda i: -lengths[i]):
        for row in rows:
            if sum(lengths[i] for i in row) + lengths[index] <= limit:
                row.append(index)
                break
        else:
            rows.append([index])
    return rows


def test_a_worked_example():
    packing = pack([2, 3, 1, 2], 4)
    assert packing.indices.tolist() == [1, 2, 0, 3]
    assert packing.seq_lengths.tolist() == [3, 1, 2, 2]
    assert packing.row_offsets.tolist() == [0, 2, 4]


@given(cases)
def test_rows_equal_those_of_a_naive_first_fit_decreasing(case):
    assert rows_of(pack(*case)) == naive(*case)


def test_they_also_do_with_many_equal_lengths():
    lengths = np.random.default_rng(0).gamma(5, 5, 1500).astype(int).clip(1, 64).tolist()
    assert rows_of(pack(lengths, 64)) == naive(lengths, 64)


@given(st.lists(st.integers(0, 50), max_size=40), st.integers(1, 20), st.sampled_from(["split", "truncate"]))
def test_each_element_appears_once_and_no_row_overflows(lengths, limit, overflow):
    packing = pack(lengths, limit, overflow)
    sequences = [1000 * i + np.arange(n) for i, n in enumerate(lengths)]
    expected = [x for sequence in sequences for x in sequence[: limit if overflow == "truncate" else None]]
    assert sorted(gather(packing, sequences)) == expected
    assert np.array_equal(gather(packing, np.concatenate([[], *sequences])), gather(packing, sequences))
    assert all(row.sum() <= limit for row in np.split(packing.seq_lengths, packing.row_offsets[1:-1]))
    assert packing.overflowed == sum(n > limit for n in lengths)
    assert packing.dropped == sum(lengths) - len(expected)


def test_an_overlong_sequence_is_an_error_by_default():
    with pytest.raises(ValueError, match=r"Sequence 1 has length 4, over the limit of 3.*truncate"):
        pack([1, 4], 3)


@pytest.mark.parametrize("limit", [255, 256, 8193, 65536, 2**40])
def test_limits_at_the_edges_of_integer_types(limit):
    lengths = [limit, 1, 0, limit - 1, limit // 2, limit - limit // 2]
    assert rows_of(pack(lengths, limit)) == naive(lengths, limit)


def test_no_sequences_make_no_rows():
    packing = pack([], 8)
    assert (len(packing), packing.indices.tolist(), packing.row_offsets.tolist()) == (0, [], [0])
    assert packing.indices.dtype.kind == packing.seq_lengths.dtype.kind == packing.row_offsets.dtype.kind == "i"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, -2], 3), "negative length -2"),
        (([1.5], 3), "integers"),
        (([[1]], 3), "flat"),
        (([1], 0), "positive"),
        (([1], 3, "wrap"), "overflow must be"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        pack(*arguments)
