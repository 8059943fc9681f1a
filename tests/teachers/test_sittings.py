"""When people are asked, and what they are told of it."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefrl.feedback.dataset import Dataset
from prefrl.loop import Budget, Progress
from prefrl.queries.schedule import Schedule
from prefrl.runs.teaching import Synchroniser


@given(st.integers(1, 1_000), st.integers(8, 10**7), st.floats(0, 1), st.floats(0, 1), st.integers(1, 9))
def test_sittings_ask_for_the_whole_budget_and_never_later_than_a_steady_schedule(labels, steps, initial, until, most):
    schedule = Schedule(labels, steps, steps // 4, initial, until, "hyperbolic", most)
    starts = [steps // 4]
    while start := schedule.next_sitting(starts[-1]):
        assert schedule(starts[-1]) == schedule(start - 1) < schedule(start)
        starts.append(start)
    assert len(starts) <= most and schedule(starts[-1]) == labels
    assert all(schedule(step) >= schedule.steady(step) for step in range(0, steps, steps // 8))


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A run of 100 labels in four sittings, which begin at the steps 1,000, 2,000, 3,829 and 6,197."""
    clock, said, progress = SimpleNamespace(now=0.0), [], Progress(steps=1_000)
    monkeypatch.setattr("prefrl.runs.teaching.time", SimpleNamespace(monotonic=lambda: clock.now))
    budget = Budget(10_000, 1_000, 250, Schedule(100, 10_000, 1_000, 0.2, 0.9, "constant", 4), 16)
    parts = {"directory": tmp_path, "dataset": Dataset(10, 10**6), "progress": progress, "budget": budget}
    training = Synchroniser(**parts, lead=0.1, signals=None, say=said.append)

    def play(rounds, waiting=0):
        """Each round takes 100 seconds."""
        for _ in range(rounds):
            progress.steps, clock.now = progress.steps + 250, clock.now + 100
            with training.between_rounds():
                clock.now += waiting

    with training.between_rounds():
        pass
    return SimpleNamespace(training=training, progress=progress, play=play, clock=clock, said=said)


def test_the_next_sitting_is_foretold_from_the_speed_of_training_without_its_pauses(run):
    assert run.training.outlook() == {"due": 30, "next_sitting": {"labels": 18, "seconds": None}, "seconds_left": None}
    run.progress.labels = 30
    run.play(1, waiting=9_999)
    run.play(1)
    run.clock.now += 40
    assert run.training.outlook() == {"due": 30, "next_sitting": {"labels": 18, "seconds": 160}, "seconds_left": 3_360}
    run.play(2)
    assert run.said == [
        "The next sitting has 18 questions, in about 5 min.",
        "A sitting of 18 questions is waiting at the page.",
    ]


def test_training_goes_on_during_a_sitting_but_not_far_without_its_person(run):
    progress, training = run.progress, run.training
    progress.pending["open"] = None
    for steps, needed in ((1_000, 20), (3_000, 30), (3_500, 35)):
        progress.steps, progress.labels = steps, needed - 1
        assert training.must_wait()
        progress.labels += 1
        assert not training.must_wait()
    progress.labels = 0
    training.set_asking(False)
    assert not training.must_wait() and training.outlook()["next_sitting"] is None


def test_a_round_that_outlasts_the_open_queries_waits_for_the_sitting(run):
    run.play(1)
    run.progress.labels = 20  # That is as many as a steady schedule needs.
    for pace, pending, waits in ((4, 5, True), (30, 5, False), (None, 5, False), (4, 10, False)):
        run.training.pace, run.progress.pending = lambda pace=pace: pace, dict.fromkeys(range(pending))
        assert run.training.must_wait() == waits


@pytest.mark.parametrize(
    ("pace", "unanswered", "due"), [(10, 6, 48), (10, 2, 30), (None, 6, 30), (0.1, 6, 30), (10, 25, 30)]
)
def test_a_break_that_is_too_short_to_leave_for_is_skipped_as_the_sitting_runs_out(pace, unanswered, due, run):
    run.play(2)
    run.training.pace, run.progress.labels = lambda: pace, 30 - unanswered
    run.play(1)  # The next sitting is now 100 seconds away.
    assert run.training.outlook()["due"] == due
