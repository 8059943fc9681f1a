import dataclasses
import weakref

import numpy as np
import pytest
import zstandard

from prefrl import Comparison, Fragment, Trajectory, UsageError
from prefrl.formats import codec
from tests import toys


def test_a_stored_slice_lets_its_episode_go():
    episode = toys.trajectory(100)
    expected, watched = episode.observations[3:6].copy(), weakref.ref(episode.observations)
    fragment = Fragment.copy_of(episode.cut(3, 5))
    del episode
    assert watched() is None
    assert np.array_equal(fragment.observations, expected)


def test_a_fragment_is_read_only():
    fragment = Fragment.copy_of(toys.trajectory())
    with pytest.raises(ValueError, match="read-only"):
        fragment.observations[0] = 0
    with pytest.raises(dataclasses.FrozenInstanceError):
        fragment.public = b""


def test_an_opened_fragment_has_no_true_reward():
    assert Fragment.copy_of(toys.trajectory()).open().privileged == {}


def test_stitching_undoes_cutting():
    whole = toys.trajectory(9)
    again = Trajectory.stitch([whole.cut(0, 2), whole.cut(2, 3), whole.cut(3, 9)])
    assert Fragment.copy_of(again) == Fragment.copy_of(whole)


def test_columns_must_line_up():
    with pytest.raises(UsageError, match="3 actions need 4 rows of 'obs', not 3"):
        Trajectory({"obs": np.zeros(3)}, np.zeros(3))


@pytest.mark.parametrize("label", [-1, 2, float("nan")])
def test_a_label_is_a_probability(label):
    with pytest.raises(UsageError, match="between 0 and 1"):
        Comparison(toys.query([0], [0]), label)


def test_a_frame_that_claims_100_gb_is_refused_against_the_limit():
    frame = zstandard.FRAME_HEADER + b"\xe0" + (100 * 10**9).to_bytes(8, "little") + b"\x01\x00\x00"
    with pytest.raises(UsageError, match="100,000,000,000 bytes, over the limit of 1,073,741,824"):
        codec.decode(frame)


def test_a_cut_off_fragment_is_refused():
    with pytest.raises(UsageError, match="damaged"):
        codec.decode(Fragment.copy_of(toys.trajectory()).public[:-5])
