import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from prefrl.sequences import Forkable


@given(st.lists(st.tuples(st.sampled_from(["fork", "write", "set"]), st.integers(0, 9))), st.sampled_from([np, torch]))
def test_holders_behave_as_if_each_fork_had_copied(moves, library):
    holders, expected = [Forkable(library.zeros(1))], [0]
    for value, (move, place) in enumerate(moves, 1):
        place %= len(holders)
        if move == "fork":
            holders.append(holders[place].fork())
            expected.append(expected[place])
            continue
        if move == "write":
            holders[place].write()[0] = value
        else:
            holders[place].set(library.ones(1) * value)
        expected[place] = value
    assert [holder.read().item() for holder in holders] == expected


def test_only_a_forked_holder_copies_and_only_once():
    array = np.zeros(3)
    parent = Forkable(array)
    assert parent.write() is array
    child = parent.fork()
    assert parent.forked and child.forked
    assert np.shares_memory(child.read(), array)
    private = child.write()
    assert private is not array and child.write() is private
    parent.set(fresh := np.ones(3))
    assert not parent.forked and parent.write() is fresh


def test_reading_gives_no_way_to_write():
    with pytest.raises(ValueError, match="read-only"):
        Forkable(np.zeros(1)).read()[0] = 1


def test_the_package_loads_nothing_heavy():
    code = "import sys, prefrl.sequences; print(*{'gymnasium', 'hydra', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
