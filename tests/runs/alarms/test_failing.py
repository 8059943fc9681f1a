import numpy as np
import pytest

from prefrl.runs.alarms.failing import diagnosis
from tests import toys

pytestmark = pytest.mark.slow

QUICK = {"reward.updates_per_label": 0.1, "fragment_length": 4}


def test_a_teacher_who_guesses_is_warned_of_once(train, caplog):
    rng = np.random.default_rng(0)
    result = train(toys.Match, QUICK, teacher=lambda first, second: rng.random() < 0.5, steps=512, labels=200)
    assert caplog.text.count("no better than chance") + caplog.text.count("seems to be wrong") == 1
    assert result.summary["reward_failing_at"]


def test_a_teacher_who_errs_as_people_do_is_not(train, caplog):
    result = train("pendulum", QUICK, teacher="mistake", steps=1024, labels=200)
    assert result.summary["reward_failing_at"] is None and not caplog.text


@pytest.mark.parametrize(
    ("figures", "words"),
    [((0.5, 49, 0.4), None), ((0.53, 100, 0.1), "chance"), ((0.7, 100, 0.3), "wrong in about 30%")],
)
def test_the_warning_names_the_symptom_and_waits_for_enough_answers(figures, words):
    assert words in diagnosis(*figures) if words else diagnosis(*figures) is None


def test_a_run_whose_pairs_all_tie_says_so_once_and_only_at_its_end(train, caplog):
    said = []
    result = train(lambda: toys.Counter(8), QUICK, labels=40, on_round=lambda _: said.append(caplog.text))
    assert not any(said) and caplog.text.count("40 of 40 labels are ties or skips") == 1
    assert result.summary["stalled"] and result.summary["reward_failing_at"] is None
