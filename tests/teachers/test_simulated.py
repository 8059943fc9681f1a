import math

import numpy as np
import pytest

from prefrl.feedback.kinds import Pairs
from prefrl.feedback.sources import open_comparisons
from prefrl.teachers.building import build_teacher
from tests import toys


def labels(option, first, second, mean_reward=1.0, times=1):
    teacher = build_teacher(
        toys.settings(teacher=option).teacher, None, Pairs(), seed=0, mean_reward=lambda: mean_reward
    )
    teacher.ask([toys.query(first, second)] * times)
    answers = [answer.p_first for answer in teacher.answers()]
    assert teacher.answers() == []
    return answers if times > 1 else answers[0]


def test_the_oracle_prefers_the_higher_return_and_ties_exactly():
    assert [labels("oracle", *x) for x in (([1, 1], [3, -2]), ([0], [1e-9]), ([0.1, 0.2, 0.3], [0.3, 0.2, 0.1]))] == [
        1,
        0,
        0.5,
    ]


@pytest.mark.parametrize("gap", [0, 1, -2, 7])
def test_stochastic_samples_bradley_terry_at_beta_1(gap):
    answers, p = labels("stochastic", [1 + gap], [1], times=4000), 1 / (1 + math.exp(-gap))
    assert set(answers) <= {0, 1}
    assert np.mean(answers) == pytest.approx(p, abs=4 * math.sqrt(p * (1 - p) / 4000))


@pytest.mark.parametrize(("first", "expected"), [([100], 0.9), ([-1e-3], 0.1), ([0], 0.5)])
def test_mistake_flips_a_tenth_whatever_the_gap(first, expected):
    assert np.mean(labels("mistake", first, [0], times=4000)) == pytest.approx(expected, abs=0.019)


def test_myopic_weighs_early_steps_less():
    assert [labels("myopic", [1, 0, 0], [0, 0, late]) for late in (0.80, 0.82)] == [1, 0]


@pytest.mark.parametrize(
    ("mean_reward", "better", "expected"), [(5, 0.99, None), (5, 1.01, 1), (-5, -19.01, None), (-5, -18.99, 1)]
)
def test_skip_declines_when_neither_return_clears_the_bar(mean_reward, better, expected):
    assert labels("skip", [better, 0], [-30, 0], mean_reward) == expected


@pytest.mark.parametrize("mean_reward", [5, -5])
def test_equal_ties_within_a_tenth_of_the_usual_return(mean_reward):
    assert [labels("equal", [3 + gap, 0], [3, 0], mean_reward) for gap in (0.99, -0.99, 1.01, -1.01)] == [
        0.5,
        0.5,
        1,
        0,
    ]


@pytest.mark.parametrize(("bar", "skipped"), [(0.99, False), (1.01, True)])
def test_a_run_scales_its_recent_returns_to_the_fragment_and_spends_skips(bar, skipped, train):
    result = train(lambda: toys.Counter(8, 2.0), {"teacher.skip": bar, "fragment_length": 3}, teacher="skip")
    assert [c.p_first is None for c in open_comparisons(result.run_dir)] == [skipped] * 12
    assert (result.summary["labels"], result.metrics[-1]["skip_share"]) == (12, skipped)


@pytest.mark.slow
def test_the_real_error_rate_is_logged(train):
    config = {"reward.updates_per_label": 0.01, "queries": "uniform"}
    for name, least, most in (("oracle", 0, 0), ("stochastic", 0, 0.2), ("mistake", 0.01, 0.2)):
        result = train("pendulum", config, teacher=name, labels=100)
        stored = list(open_comparisons(result.run_dir))
        gaps = [c.query.first.true_rewards.sum() - c.query.second.true_rewards.sum() for c in stored]
        wrong = [(gap > 0) != c.p_first for gap, c in zip(gaps, stored, strict=True) if gap]
        assert least <= result.metrics[-1]["teacher_error"] == sum(wrong) / len(wrong) <= most


def own_teacher(first, second, discount=0.25):
    return discount


def test_a_teacher_of_ones_own_keeps_its_own_defaults(train):
    result = train(toys.Match, {"teacher._target_": "tests.teachers.test_simulated.own_teacher"})
    assert {c.p_first for c in open_comparisons(result.run_dir)} == {0.25}
