import tracemalloc
import weakref

import numpy as np

from prefrl.core import Trajectory
from prefrl.queries.candidates import RecentPlay


def piece(episode, start, steps):
    numbers = 1000 * episode + np.arange(start, start + steps + 1)
    return Trajectory({"obs": numbers}, numbers[:-1], episode=episode, start=start)


def test_fragments_span_rollouts_but_never_episodes():
    play = RecentPlay((5, 9), 1000)
    for start in (0, 4, 8):
        play.add([piece(0, start, 4), piece(1, start, 4), piece(2 + start, 0, 3)])
    pairs = play.pairs(300, np.random.default_rng(0))
    assert {(len(first), len(second)) for first, second in pairs} == {(n, n) for n in range(5, 10)}
    sides = [side.observations for pair in pairs for side in pair]
    assert all((np.diff(side) == 1).all() for side in sides)
    assert set(np.concatenate(sides)) == {*range(13), *range(1000, 1013)}


def test_old_play_is_let_go():
    play, first = RecentPlay((2, 2), 20), piece(0, 0, 10)
    watched = weakref.ref(first)
    play.add([first])
    del first
    for start in (10, 20):
        play.add([piece(0, start, 10)])
    assert watched() is None
    assert min(side.actions[0] for pair in play.pairs(100, np.random.default_rng(0)) for side in pair) == 10


def test_pairs_are_copied_only_as_they_are_read():
    play = RecentPlay((1500, 1500), 2000)
    play.add([piece(0, 0, 1000), piece(0, 1000, 1000)])
    tracemalloc.start()
    pairs = play.pairs(100, np.random.default_rng(0))
    starts = [first.actions[0] for first, _ in pairs]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * pairs[0][0].observations.nbytes / 4
    play.add([piece(0, 2000, 2000)])
    assert [first.actions[0] for first, _ in pairs[50:]] == starts[50:]


def test_there_are_no_pairs_until_something_is_long_enough():
    play = RecentPlay((5, 5), 100)
    play.add([piece(0, 0, 4)])
    assert play.pairs(3, np.random.default_rng(0)) == []
