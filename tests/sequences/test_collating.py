import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from prefrl.sequences import collate, pack, unpack


@given(st.lists(st.integers(0, 20), min_size=1, max_size=20), st.sampled_from([np.asarray, torch.as_tensor]))
def test_unpack_undoes_collate_for_tokens_and_images(lengths, convert):
    rng = np.random.default_rng(0)
    columns = {
        "tokens": [convert(rng.integers(1, 99, n)) for n in lengths],
        "images": [convert(rng.integers(256, size=(n, 2, 3), dtype=np.uint8)) for n in lengths],
    }
    packing = pack(lengths, 8, "split")
    rows = collate(packing, columns)
    for name, column in columns.items():
        assert rows[name].dtype == column[0].dtype
        assert type(rows["position_ids"]) is type(column[0])
        assert [x.tolist() for x in unpack(packing, rows[name])] == [x.tolist() for x in column]


def test_a_loss_mask_travels_with_its_tokens():
    columns = {"tokens": [[5], [6, 7, 8], [], [9, 4]], "mask": [[1], [0, 1, 1], [], [0, 1]]}
    rows = collate(pack([1, 3, 0, 2], 4), columns, pad={"tokens": -1})
    assert rows["tokens"].tolist() == [[6, 7, 8, 5], [9, 4, -1, -1]]
    assert rows["tokens"].dtype.kind == "i"
    assert rows["mask"].tolist() == [[0, 1, 1, 1], [0, 1, 0, 0]]
    assert rows["position_ids"].tolist() == [[0, 1, 2, 0], [0, 1, 0, 0]]
    assert rows["segment_ids"].tolist() == [[0, 0, 0, 1], [3, 3, -1, -1]]


def test_no_sequences_collate_to_no_rows():
    assert collate(pack([], 4), {"tokens": []})["tokens"].shape == (0, 0)


def test_a_column_of_the_wrong_length_is_named():
    with pytest.raises(ValueError, match="'mask': Sequence 1 has length 1, not 2"):
        collate(pack([1, 2], 4), {"tokens": [[1], [2, 3]], "mask": [[1], [1]]})
