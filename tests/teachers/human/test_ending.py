"""An undo that meets the end of a run either keeps the run open or is refused."""

import json
import time
from types import SimpleNamespace
from urllib.error import HTTPError

import pytest

from examples.scripted import call
from prefrl.feedback.archive import Archive
from prefrl.teachers.human.teacher import Human
from prefrl.teachers.slow.query_queue import Refusal
from tests import toys
from tests.teachers.human.people import ARCHIVE, SMALL, answer_left, attended, link_of_run, status_once

AFTERTHOUGHT = "prefrl.teachers.slow.query_queue._AFTERTHOUGHT_SECONDS"
CONFIG = {**SMALL, "schedule.initial": 1}


def answer_as_a_page(link):
    answer_left(link, 3, holding=[], showing=[])


@pytest.mark.slow
def test_a_run_waits_for_the_undo_of_its_last_answer(train, monkeypatch):
    def person(link):
        answer_as_a_page(link)
        status = status_once(link, lambda x: x["trained"])
        pair = call(link, "undo", author="a")["pair"]
        monkeypatch.setattr(AFTERTHOUGHT, 0)
        call(link, "answer", author="a", id=pair["id"], choice="tie")
        return status["state"]

    monkeypatch.setattr(AFTERTHOUGHT, 60)
    with attended(person) as sitting:
        result = train(toys.Corridor, CONFIG, teacher="human", labels=3, run_dir="run")
    assert (sitting.result(), result.summary["labels"]) == ("paused", 3)
    assert [c.p_first == 0.5 for c in Archive(ARCHIVE)] == [False, False, True]


@pytest.mark.slow
def test_a_run_that_a_callback_ends_without_waiting_says_so_and_refuses_an_undo(train, monkeypatch):
    def undo_and_summarise(teacher):
        status = call(link_of_run(), "status")
        assert (status["state"], status["trained"], status["ended"]) == ("paused", True, True)
        with pytest.raises(HTTPError, match="410"):
            call(link_of_run(), "undo", author="a")
        return summarise(teacher)

    summarise = Human.summary
    monkeypatch.setattr(Human, "summary", undo_and_summarise)
    with attended(answer_as_a_page):
        config, stop = {**CONFIG, "wait_seconds": 0}, [lambda run: run.stop()]
        result = train(toys.Corridor, config, teacher="human", labels=3, run_dir="run", callbacks=stop)
    assert result.summary["stopped_by_callback"] and result.summary["labels"] == len(Archive(ARCHIVE)) == 3


def test_a_run_in_a_hurry_waits_only_for_what_was_undone_and_then_no_label_changes(office):
    served = office(2)
    queue = served.queue
    first, on_screen = queue.lease("a", [], []), queue.lease("b", [], [])
    queue.answer(first, "a", 1)
    queue.undo("a", None)
    assert not queue.dismiss(at_once=True)
    queue.answer(first, "a", 0)
    assert queue.dismiss(at_once=True)
    assert not queue.answer(first, "a", 0)  # An answer whose reply was lost is still confirmed.
    with pytest.raises(Refusal, match="not saved"):
        queue.answer(on_screen, "b", 1)
    with pytest.raises(Refusal, match="not taken back"):
        queue.undo("a", None)
    assert [c.p_first for c in served.archive] == [0]


def test_a_run_that_is_being_stopped_refuses_an_undo(office, monkeypatch):
    def farewell(seconds):
        with pytest.raises(HTTPError, match="410") as refusal:
            call(served.link, "undo", author="a")
        refusals.append(json.load(refusal.value)["error"])

    served, refusals = office(1), []
    served.queue.answer(served.queue.lease("a", ()), "a", 1)
    monkeypatch.setattr("prefrl.teachers.human.server.time", SimpleNamespace(sleep=farewell, monotonic=time.monotonic))
    served.server.close()
    assert "the answer stands" in refusals[0] and len(served.archive) == 1
