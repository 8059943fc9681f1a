"""Teachers of the user's own that take their time, or build comparisons themselves."""

import asyncio
import threading
from pathlib import Path

import numpy as np
import pytest

from prefrl import Comparison, Query, UsageError
from prefrl.feedback.archive import Archive
from tests import toys

CORRIDOR = {"env.horizon": 30, "fragment_length": 4, "schedule.initial": 1}


def test_an_async_function_is_awaited_several_at_a_time(train):
    async def prefer(first, second):
        waiting.append(1)
        while len(waiting) < 8:
            await asyncio.sleep(0)
        return first.true_rewards.sum() > second.true_rewards.sum()

    waiting = []
    result = train("pendulum", {"schedule.initial": 1}, teacher=prefer)
    assert (result.summary["labels"], result.metrics[-1]["teacher_error"]) == (12, 0)


def further_right(first, second, sign=1):
    assert first.frames.shape == (2, 33, 64, 3)
    return sign * toys.places(first.frames)[-1] > sign * toys.places(second.frames)[-1]


def test_a_function_can_ask_for_frames_and_keeps_its_own_settings(train):
    config = {"teacher._target_": f"{__name__}.further_right", "teacher.frames": 2, "teacher.sign": -1}
    run_dir = train(toys.Corridor, {**CORRIDOR, **config}).run_dir
    for comparison in Archive(run_dir / "labels.sqlite"):
        first, second = (x.observations["place"][-1, 0] for x in comparison.query.open())
        assert comparison.p_first == (first < second)
    assert not list(run_dir.glob("clips/*"))


def test_a_function_runs_in_threads_while_the_agent_trains_and_the_run_waits_for_it_at_the_end(train):
    def prefer(first, second):
        together.wait(60)
        if next(calls, None) is None:
            assert trained.wait(60)
        return 1

    together, trained, calls = threading.Barrier(3), threading.Event(), iter(range(6))
    config = {"teacher.concurrency": 3, "teacher.lead": 1, "schedule.initial": 0.5}
    result = train("pendulum", config, teacher=prefer, on_round=lambda x: x["steps"] == 256 and trained.set())
    assert (result.metrics[-1]["labels"], result.metrics[-1]["reward_version"]) == (6, 1)
    assert (result.summary["labels"], result.summary["open_queries"], result.reward.version) == (12, 0, 2)


def test_frames_that_were_damaged_while_they_waited_are_passed_over(train):
    def prefer(first, second):
        return 1 / len(fixed)

    config, fixed = {**CORRIDOR, "teacher.frames": 2, "teacher.concurrency": 1}, []
    with pytest.raises(ZeroDivisionError):
        train(toys.Corridor, config, teacher=prefer, run_dir="run")
    for path in Path("run/clips").iterdir():
        path.write_bytes(b"cut")
    fixed.append(True)
    assert train(toys.Corridor, config, teacher=prefer, run_dir="run").summary["labels"] == 12


def test_a_slow_functions_error_stops_the_run_as_itself(train):
    with pytest.raises(ZeroDivisionError):
        train("pendulum", {"teacher.concurrency": 2}, teacher=lambda first, second: 1 / 0)


class Listed:
    def __init__(self, build):
        self.build, self.ready = build, []

    def ask(self, queries):
        self.ready += [comparison for query in queries for comparison in self.build(query)]

    def answers(self):
        ready, self.ready = self.ready, []
        return ready


def test_queries_that_stay_open_are_counted_and_named(train, caplog):
    result = train("pendulum", {"wait_seconds": 0.01}, teacher=Listed(lambda query: []))
    assert result.summary["open_queries"] == 12 and "12 queries were left open" in caplog.text


@pytest.mark.slow
def test_comparisons_that_a_teacher_builds_itself_are_kept(train):
    def build(query):
        return [Comparison(Query(query.second, query.first), 1.0), Comparison(Query(query.first, query.first), 0.5)]

    result = train(
        "pendulum", {"fragment_length": 2, "warmup_steps": 512}, steps=2048, teacher=Listed(build), run_dir="run"
    )
    assert (result.summary["labels"], result.summary["open_queries"], result.metrics[-1]["dataset_pairs"]) == (
        12,
        0,
        24,
    )
    assert np.unique([c.p_first for c in Archive(Path("run/labels.sqlite"))]).tolist() == [0, 0.5]


def test_a_built_comparison_of_another_task_is_refused(train):
    with pytest.raises(UsageError, match="built a comparison that does not fit"):
        train("pendulum", teacher=Listed(lambda query: toys.comparisons(1)))


def test_the_last_few_labels_reach_the_basis_functions(train):
    fitted = []
    config = {"schedule.initial": 0.97, "schedule.until": 0.7, "reward.updates_per_label": 0.01}
    train("pendulum", config, labels=100, callbacks=[lambda run: fitted.append(run.reward._basis._fitted)])
    assert fitted == [0, 97, 97, 100]
