from types import SimpleNamespace

import numpy as np
import pytest

import prefrl
from examples.overshoot import Overshoot
from prefrl.core import Trajectory
from prefrl.loop import Round
from prefrl.runs.alarms.hacking import HackingAlarm

RISING, PEAKED = np.arange(20.0), -np.abs(np.arange(20.0) - 8)
SLIPPING = np.where(np.arange(20) < 8, 0.9, 0.5)


def raised(learned, true=None, accuracy=(None,) * 20, teacher_error=0.0):
    reward = SimpleNamespace(score=lambda play: np.concatenate([x.actions for x in play])[None])
    alarm, rng = HackingAlarm(reward, 2000), np.random.default_rng(0)
    for n in range(20):
        privileged = {} if true is None else {"true_reward": true[n] + rng.normal(size=100)}
        played = Trajectory({"obs": np.zeros(101)}, np.full(100, learned[n]), privileged, learned_rewards=np.zeros(100))
        latest = Round(100 * (n + 1), 100 * (n + 1), 0, [played], [])
        alarm.check(latest, {"reward_accuracy": accuracy[n], "teacher_error": teacher_error})
    return alarm.raised_at is not None


def test_a_falling_true_return_counts_only_while_the_learned_one_rises():
    assert raised(RISING, PEAKED)
    assert not raised(PEAKED, PEAKED)
    assert not raised(RISING, RISING)
    assert not raised(RISING, np.zeros(20))


def test_a_brief_dip_is_no_alarm():
    assert not raised(RISING, np.where(np.isin(np.arange(20), [9, 10]), -9, RISING))


def test_falling_agreement_counts_unless_the_true_return_vouches_for_the_agent():
    assert raised(RISING, accuracy=SLIPPING)
    assert not raised(RISING, RISING, accuracy=SLIPPING)
    assert not raised(-RISING, accuracy=SLIPPING)


def test_the_true_return_is_ignored_if_the_teacher_wants_something_else():
    assert not raised(RISING, PEAKED, teacher_error=0.6)


@pytest.mark.slow
@pytest.mark.parametrize(("initial", "hacked"), [(1.0, True), (0.2, False)])
def test_a_staged_run_is_flagged_and_the_same_with_late_labels_is_not(initial, hacked, caplog):
    config = {"schedule.initial": initial, "eval.episodes": 1, "round_steps": 1024, "progress": False}
    summary = prefrl.train(Overshoot, steps=30_000, labels=200, config=config).summary
    assert (summary["reward_hacking_at"] is not None) == ("reward hacking" in caplog.text) == hacked
    assert (summary["true_return"] < -30) == hacked
