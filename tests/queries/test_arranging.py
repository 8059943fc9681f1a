from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest

from prefrl.queries.arranging import Arranging
from prefrl.queries.candidates import RecentPlay
from prefrl.queries.selectors import Auto, Entropy, Uniform
from tests import toys


def little_play(clips, lengths=(4, 4)):
    """Returns play from which exactly this many different clips of four steps can be cut."""
    play = RecentPlay(lengths, 100)
    play.add([toys.trajectory(clips + 3)])
    return play


def prefer(pairs):
    gaps = np.array([first.observations.sum() - second.observations.sum() for first, second in pairs])
    return 1 / (1 + np.exp(-np.stack([gaps, gaps / 2])))


def ask(arranging, play, count, calls=1):
    reward, rng = SimpleNamespace(version=1, prefer=prefer), np.random.default_rng(0)
    return [query for _ in range(calls) for query in arranging.select(play, count, reward, None, rng)]


@pytest.mark.parametrize("selector", [Uniform(), Entropy(10), Auto(10)], ids=lambda x: type(x).__name__)
@pytest.mark.parametrize(("clips", "keep"), [(2, False), (2, True), (4, False)])
def test_no_query_shows_a_clip_twice_and_another_takes_its_place(selector, clips, keep):
    queries = ask(Arranging(selector, clips, keep), little_play(9), 4 // clips, calls=10 * clips)
    assert [len({x.public for x in query.fragments}) for query in queries] == [clips] * 40
    assert not keep or all(earlier.second == later.first for earlier, later in pairwise(queries))


def test_clips_that_are_cut_to_one_length_for_a_ranking_still_differ():
    queries = ask(Arranging(Uniform(), 3, False), little_play(4, (2, 6)), 1, calls=40)
    assert len(queries) > 20 and all(len({x.public for x in q.fragments}) == len(q.fragments) for q in queries)


def test_a_clip_is_rated_once_at_a_time():
    queries = ask(Arranging(Uniform(), 1, False), little_play(5), 8)
    assert len({query.first.public for query in queries}) == len(queries) == 5


@pytest.mark.parametrize(("different", "clips", "shown"), [(1, 2, []), (1, 4, []), (3, 4, [3])])
def test_play_with_too_few_clips_gives_a_smaller_ranking_or_no_query(different, clips, shown):
    assert [len(x.fragments) for x in ask(Arranging(Uniform(), clips, False), little_play(different), 5)] == shown
