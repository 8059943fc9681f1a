import pytest

from prefrl.core import Comparison, Query
from prefrl.feedback.answers import read_answers
from prefrl.feedback.kinds import Pairs
from prefrl.teachers.slow.query_queue import QueryQueue, Refusal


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
    own = office(3, overlap=1.0)
    for _ in range(3):
        say(own.queue, "a", 1)
    assert own.queue.lease("a", ()) is None
    assert len(own.queue.changes(0)) == 3
    for p_first in (1, 0, None):
        say(own.queue, "b", p_first)
    assert own.queue.lease("c", ()) is None
    assert [c.p_first for c in own.archive] == [1, 0.5, 1]
    assert [c.p_first for c in own.queue.changes(0)] == [0.5]
    figures = {"labels": 3, "open": 0, "authors": {"a": 3, "b": 3}, "answered_twice": 2, "agreement": 0.5}
    figures |= {"repeated": 0, "self_agreement": None}
    assert own.queue.figures() == QueryQueue(own.archive, Pairs(), 1.0, 60).figures() == figures


def test_only_the_chosen_share_takes_a_second_opinion(office):
    queue = office(60, overlap=0.25).queue
    for author in "ab":
        while queue.lease(author, ()):
            say(queue, author, 1)
    assert 5 < queue.figures()["authors"]["b"] < 25


def test_undo_reopens_the_query_whole_even_after_a_restart(office):
    own = office(2)
    before = own.queue.book.open_queries()
    first, _ = say(own.queue, "a", 1), say(own.queue, "b", 0)
    assert [type(x) for x in own.queue.changes(0)] == [Comparison, Comparison]
    queue = QueryQueue(own.archive, Pairs(), 0.0, 60)
    assert queue.undo("a", None) == (first, (1, 0))
    assert queue.changes(0) == queue.book.open_queries() == before[:1]
    assert isinstance(before[0], Query)
    assert [c.p_first for c in own.archive] == [x.marks[0] for x in read_answers(own.archive)] == [0]
    with pytest.raises(Refusal, match="no answer of yours"):
        queue.undo("a", None)


def test_a_share_of_pairs_comes_back_later_with_its_sides_swapped(office):
    own, seen = office(60, repeat=0.3), []
    while ticket := own.queue.lease("a", ()):
        seen.append(say(own.queue, "a", float(not ticket.repeat or len(seen) % 2), ticket))
    repeats = [x for x in seen if x.repeat]
    assert 5 < len(repeats) < 20
    for ticket in repeats:
        first = next(x for x in seen if x.key == ticket.key)
        assert first.first_on_left != ticket.first_on_left and seen.index(ticket) > seen.index(first) + 20
    figures = QueryQueue(own.archive, Pairs(), 0, 60, 0.3).figures()
    assert figures == own.queue.figures() and (figures["labels"], figures["repeated"]) == (60, len(repeats))
    assert sum(c.p_first == 0.5 for c in own.archive) == round((1 - figures["self_agreement"]) * len(repeats)) > 0
