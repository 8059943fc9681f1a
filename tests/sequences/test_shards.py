from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefrl.sequences import Shards


def counted(sizes, known):
    """Shards of consecutive numbers, and the list of those fetched."""
    parts, fetched = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]), []

    def fetch(place):
        fetched.append(place)
        return parts[place]

    return Shards(range(len(sizes)), fetch, sizes if known else None), fetched


@given(st.lists(st.integers(0, 30), min_size=1, max_size=8), st.lists(st.integers(1, 7), max_size=3), st.booleans())
def test_chunks_of_chunks_rejoin_exactly_and_fetch_nothing_until_asked(sizes, counts, known):
    whole, fetched = counted(sizes, known)
    parts = [whole]
    for count in counts:
        parts = [chunk for part in parts for chunk in part.chunk(count)]
    assert (len(parts), fetched) == (np.prod(counts), [])
    assert [x for part in parts for x in part.get()] == list(range(sum(sizes)))


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize(("rows", "count"), [(124, 15), (1, 4), (49, 49)])
def test_there_are_exactly_n_chunks_that_differ_by_a_row_at_most(rows, count, known):
    lengths = [len(chunk.get()) for chunk in counted([rows], known)[0].chunk(count)]
    assert (len(lengths), sum(lengths)) == (count, rows)
    assert max(lengths) - min(lengths) <= 1


def test_thirds_of_49ths_are_exact():
    whole, _ = counted([147], known=False)
    assert [third.get().tolist() for part in whole.chunk(49) for third in part.chunk(3)] == [[i] for i in range(147)]


def test_all_columns_share_their_boundaries():
    with ThreadPoolExecutor() as pool:
        shards = Shards([pool.submit(lambda: {"a": np.arange(10), "b": -np.arange(10)})])
        chunks = [chunk.get() for chunk in shards.chunk(3)]
    assert [chunk["a"].tolist() for chunk in chunks] == [[0, 1, 2], [3, 4, 5], [6, 7, 8, 9]]
    assert all((chunk["a"] == -chunk["b"]).all() for chunk in chunks)


@pytest.mark.parametrize(("known", "expected"), [(False, [2, 3]), (True, [0, 1, 2, 3])])
def test_only_overlapping_futures_are_fetched(known, expected):
    whole, fetched = counted([10, 2, 2, 2], known)
    whole.chunk(2)[1].get()
    assert fetched == expected


def test_a_wrong_size_is_named():
    with pytest.raises(ValueError, match="3 rows, but its size was given as 2"):
        Shards([np.arange(3)], lambda x: x, [2]).get()
