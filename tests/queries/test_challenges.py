"""The default selector ties new play to the best of earlier play."""

from types import SimpleNamespace

import numpy as np

from prefrl.core import Trajectory
from prefrl.formats.tree import from_arrays, to_arrays
from prefrl.queries.candidates import FixedPlay
from prefrl.queries.selectors import Auto


def play(levels):
    """Returns play with one clip at each level, which is also its reward."""
    clips = [
        Trajectory({"obs": np.full((3, 1), float(x))}, np.zeros(2, int), {"true_reward": np.full(2, float(x))}, place)
        for place, x in enumerate(levels)
    ]
    return FixedPlay((2, 2), clips)


def model(version, members=2):
    def score(clips):
        return np.linspace(0.9, 1.1, members)[:, None] * np.concatenate([x.observations[1:, 0] for x in clips])

    def prefer(pairs):
        return 1 / (1 + np.exp((score([x for _, x in pairs]) - score([x for x, _ in pairs]))[:, ::2] / 100))

    return SimpleNamespace(version=version, members=members, score=score, prefer=prefer)


def ask(selector, levels, count, reward, answers=0):
    queries = selector.select(play(levels), count, reward, range(answers), np.random.default_rng(0))
    return np.array([[side.true_rewards[0] for side in query.fragments] for query in queries])


def test_a_third_of_the_pairs_set_the_best_new_clips_beside_the_best_that_have_left_the_window():
    selector = Auto(10)
    earlier = np.unique(ask(selector, range(100, 200), 30, model(0)))
    pairs = ask(selector, range(50), 30, model(1))
    challenges = pairs[pairs.max(axis=1) >= 100]
    assert (len(pairs), len(challenges)) == (30, 10)
    assert set(challenges.max(axis=1)) <= set(earlier[-16:]) and challenges.min() >= 45
    assert 0 < (challenges[:, 0] >= 100).sum() < 10


def test_challenges_thin_out_once_there_are_many_answers():
    selector = Auto(10)
    ask(selector, range(100, 200), 30, model(0))
    assert (ask(selector, range(50), 30, model(1), answers=500).max(axis=1) >= 100).sum() == 2


def test_the_earlier_clips_last_over_a_checkpoint():
    unbroken, resumed = Auto(10), Auto(10)
    ask(unbroken, range(100, 200), 10, model(0))
    resumed.load_state_dict(from_arrays(to_arrays(unbroken.state_dict())))
    assert np.array_equal(ask(resumed, range(50), 9, model(1)), ask(unbroken, range(50), 9, model(1)))


def test_a_single_member_keeps_no_clips():
    selector = Auto(10)
    ask(selector, range(100, 200), 10, model(0, members=1))
    assert ask(selector, range(50), 9, model(1, members=1)).max() < 100
