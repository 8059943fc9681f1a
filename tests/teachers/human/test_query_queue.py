import pytest

from prefrl.core import Comparison, Query
from prefrl.feedback.answers import read_answers
from prefrl.feedback.kinds import Pairs
from prefrl.teachers.slow.query_queue import QueryQueue, Refusal, Withdrawn


def say(queue, author, p_first, ticket=None):
    ticket = ticket or queue.lease(author, ())
    queue.answer(ticket, author, p_first)
    return ticket


def test_a_query_goes_to_one_person_until_the_lease_ends_and_a_late_answer_is_kept(office):
    queue = office(2).queue
    first, second = queue.lease("a", ()), queue.lease("b", ())
    assert first.key != second.key
    assert queue.lease("a", ()) == first
    assert queue.lease("a", [str(first)]) is queue.lease("c", ()) is None
    queue._leases.release(first.key)
    say(queue, "c", 1)
    say(queue, "a", 0, first)
    assert [c.p_first for c in queue.changes(0)] == [0.5]


def test_a_pair_that_is_loaded_but_not_shown_goes_to_a_person_who_has_none(office):
    queue = office(2).queue
    shown = str(queue.lease("a", [], []))
    ahead = queue.lease("a", [shown], [shown])
    assert queue.lease("b", ["x"], ["x"]) is None and queue.lease("b", [], []).key == ahead.key
    assert queue.renew("a", [shown, str(ahead)], [shown]) == [shown]
    assert (queue.lease("c", [], []), queue.watched()) == (None, 2)


def test_people_are_dismissed_only_once_no_pair_is_on_a_screen(office, monkeypatch):
    monkeypatch.setattr("prefrl.teachers.slow.query_queue._AFTERTHOUGHT_SECONDS", 0)
    queue = office(3, overlap=1.0).queue
    for _ in range(3):
        say(queue, "a", 1)
    shown = queue.lease("b", [], [])
    ahead = queue.lease("b", [str(shown)], [str(shown)])
    for ticket in (shown, ahead):
        assert not queue.dismiss()
        say(queue, "b", 1, ticket)
    assert queue.dismiss() and queue.lease("b", [], []) is None


def test_a_second_opinion_revises_the_comparison_and_counts_towards_agreement(office):
    served = office(3, overlap=1.0)
    for _ in range(3):
        say(served.queue, "a", 1)
    assert served.queue.lease("a", ()) is None
    assert len(served.queue.changes(0)) == 3
    for p_first in (1, 0, None):
        say(served.queue, "b", p_first)
    assert served.queue.lease("c", ()) is None
    assert [c.p_first for c in served.archive] == [1, 0.5, 1]
    assert [c.p_first for c in served.queue.changes(0)] == [0.5]
    figures = {"labels": 3, "open": 0, "authors": {"a": 3, "b": 3}, "answered_twice": 2, "agreement": 0.5}
    figures |= {"repeated": 0, "self_agreement": None}
    assert served.queue.figures() == QueryQueue(served.archive, Pairs(), 1.0, 60).figures() == figures


def test_only_the_chosen_share_takes_a_second_opinion(office):
    queue = office(60, overlap=0.25).queue
    for author in "ab":
        while queue.lease(author, ()):
            say(queue, author, 1)
    assert 5 < queue.figures()["authors"]["b"] < 25


def test_undo_reopens_the_query_whole_even_after_a_restart(office):
    served = office(2)
    before = served.queue.book.open_queries()
    first, _ = say(served.queue, "a", 1), say(served.queue, "b", 0)
    assert [type(x) for x in served.queue.changes(0)] == [Comparison, Comparison]
    queue = QueryQueue(served.archive, Pairs(), 0.0, 60)
    assert queue.undo("a", None) == (first, (1, 0))
    assert queue.changes(0) == queue.book.open_queries() == before[:1]
    assert isinstance(before[0], Query)
    assert [c.p_first for c in served.archive] == [x.marks[0] for x in read_answers(served.archive)] == [0]
    with pytest.raises(Refusal, match="no answer of yours"):
        queue.undo("a", None)


def test_a_share_of_pairs_comes_back_later_with_its_sides_swapped(office):
    served, seen = office(60, repeat=0.3), []
    while ticket := served.queue.lease("a", ()):
        seen.append(say(served.queue, "a", float(not ticket.repeat or len(seen) % 2), ticket))
    repeats = [x for x in seen if x.repeat]
    assert 5 < len(repeats) < 20
    for ticket in repeats:
        first = next(x for x in seen if x.key == ticket.key)
        assert first.first_on_left != ticket.first_on_left and seen.index(ticket) > seen.index(first) + 20
    figures = QueryQueue(served.archive, Pairs(), 0, 60, 0.3).figures()
    assert figures == served.queue.figures() and (figures["labels"], figures["repeated"]) == (60, len(repeats))
    assert sum(c.p_first == 0.5 for c in served.archive) == round((1 - figures["self_agreement"]) * len(repeats)) > 0


def test_a_query_that_is_put_off_is_free_for_others_and_comes_back_last(office):
    queue = office(3, overlap=1.0).queue
    say(queue, "b", 1)
    put_off = []
    for _ in range(2):  # A second opinion, and then an open query.
        put_off.append(queue.lease("a", ()))
        queue.put_off(put_off[-1], "a")
    assert queue.figures()["labels"] == 1 and queue.unclaimed() == 2
    other = queue.lease("a", [], [])
    assert other not in put_off and queue.lease("a", [str(other)], [str(other)]) is None
    say(queue, "a", 1, other)
    assert [say(queue, "a", 1) for _ in put_off] == put_off


def test_once_the_asking_has_ended_only_an_undo_opens_a_query_until_it_goes_on(office):
    served = office(2, overlap=1.0)
    queue = served.queue
    answered = say(queue, "a", 1)
    queue.set_asking(False)
    served.post(2)  # Its clips were being drawn.
    assert [type(x) for x in queue.changes(0)] == [Comparison, Withdrawn, Withdrawn]
    assert queue.lease("b", ()) is None and not queue.book.open_queries()
    queue.undo("a", None)
    assert say(queue, "a", 0) == answered
    queue.set_asking(True)
    served.post(3)
    assert (queue.lease("b", ()).key, queue.figures()["open"]) == (answered.key, 1)
