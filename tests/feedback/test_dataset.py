import numpy as np
import pytest
from gymnasium import spaces

from prefrl import Comparison, UsageError
from prefrl.feedback.dataset import Dataset
from prefrl.formats.signature import Signature
from tests import toys

NOISE = Signature(spaces.Box(0, 255, (1, 20, 20), np.uint8), spaces.Discrete(2))


def test_the_oldest_pairs_leave_first():
    dataset, given = Dataset(3, 10**6), toys.comparisons(5)
    dataset.extend(given)
    assert [c.query.id for c in dataset] == [c.query.id for c in given[2:]]
    assert dataset.added == 5


def test_the_byte_bound_holds_for_frames_that_do_not_compress():
    dataset = Dataset(100, 20_000)
    for comparison in toys.comparisons(20, signature=NOISE):
        dataset.extend([comparison])
        assert dataset.nbytes == sum(len(c.query.first.public) + len(c.query.second.public) for c in dataset) <= 20_000
    assert len(dataset) == 3


def test_a_pair_over_the_bound_is_refused_and_evicts_nothing():
    dataset = Dataset(100, 2_000)
    dataset.extend(toys.comparisons(1))
    with pytest.raises(UsageError, match=r"more than dataset\.max_bytes=2000"):
        dataset.extend(toys.comparisons(1, signature=NOISE))
    assert len(dataset) == 1


def test_true_rewards_and_skips_stay_out():
    dataset = Dataset(5, 10**6)
    dataset.extend([Comparison(toys.query([1], [0]), label) for label in (None, 0.5)])
    assert [(c.p_first, c.query.first.true_rewards, c.query.second.true_rewards) for c in dataset] == [
        (0.5, None, None)
    ]
