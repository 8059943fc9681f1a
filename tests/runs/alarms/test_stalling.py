from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from prefrl.core import Comparison, Fragment, Query
from prefrl.feedback.archive import Archive
from prefrl.feedback.dataset import Dataset
from prefrl.queries.candidates import RecentPlay
from prefrl.runs.alarms.stalling import improvement, warn_if_stalled
from tests import toys


def clip(seed, true, learned, ends=False):
    """Five steps with about these true rewards. The first observed number is about `learned`."""
    rng = np.random.default_rng(seed)
    steps = toys.trajectory(seed=seed, rewards=true + rng.normal(size=5))
    return replace(steps, states={"obs": steps.states["obs"] + np.float32(learned)}, episode=seed, terminated=ends)


def warns(true_gain, learned_gain, teacher_error, decided=40, ends=False, late_episodes=10):
    pairs = [Query(*(Fragment.copy_of(clip(2 * n + side, 0, 0, ends)) for side in (0, 1))) for n in range(100)]
    answers = [Comparison(query, 1.0 if n >= 100 - decided else 0.5) for n, query in enumerate(pairs)]
    archive, dataset, play = Archive.create(Path("labels"), toys.VECTORS), Dataset(100, 2**30), RecentPlay((5, 5), 999)
    archive.record(answers)
    dataset.extend(answers)
    play.add([clip(1_000 + n, true_gain, learned_gain, ends) for n in range(100)])
    reward = SimpleNamespace(version=1, score=lambda clips: clips[0].observations[None, 1:, 0])
    history = [
        {"steps": 1_000 * n, "episodes_ended": 100 if n < 5 else late_episodes, "teacher_error": teacher_error}
        for n in range(1, 9)
    ]
    improved = improvement(archive, play, reward, history)
    return warn_if_stalled(improved, dataset, labels=100, steps=50_000)


def test_ties_are_no_alarm_if_the_agent_has_learned_all_the_same(caplog):
    assert not warns(1, 1, 0.0, decided=3) and not warns(0, 1, None, decided=8) and not caplog.text


def test_a_gain_on_a_reward_that_only_ties_have_taught_counts_for_nothing(caplog):
    assert warns(0, 1, None, decided=0) and "100 of 100 labels are ties" in caplog.text


@pytest.mark.parametrize(
    ("true_gain", "learned_gain", "teacher_error", "measure"),
    [(-0.3, 1, 0.1, "true reward"), (1, -0.3, None, "learned reward"), (1, -0.3, 0.5, "learned reward")],
)
def test_an_agent_that_plays_as_at_first_is_warned_of(true_gain, learned_gain, teacher_error, measure, caplog):
    assert warns(true_gain, learned_gain, teacher_error)
    assert f"learned nothing: by the {measure}" in caplog.text


def test_clips_with_endings_cannot_show_that_an_agent_has_not_got_faster():
    assert warns(-0.3, 0, 0.1) and not warns(-0.3, 0, 0.1, ends=True)


def test_endings_are_no_excuse_if_they_are_as_frequent_as_at_first(caplog):
    assert warns(0, 0, 0.0, ends=True, late_episodes=95) and "learned nothing" in caplog.text
