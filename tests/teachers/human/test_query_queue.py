import pytest

from prefrl.core import Comparison, Query
from prefrl.data.answers import read_answers
from prefrl.teachers.slow.query_queue import QueryQueue, Refusal


def say(queue, author, p_first, ticket=None):
    ticket = ticket or queue.lease(author, ())
    choice = {0.5: "tie", None: "skip"}.get(p_first) or ("left" if p_first == ticket.first_on_left else "right")
    queue.answer(str(ticket), author, choice)
    return ticket


def test_a_query_goes_to_one_person_until_the_lease_ends(office):
    queue = office(2).queue
    first, second = queue.lease("a", ()), queue.lease("b", ())
    assert first.key != second.key
    assert queue.lease("a", ()) == first
    assert queue.lease("a", [str(first)]) is queue.lease("c", ()) is None
    queue._leases[first.key] = "a", 0
    say(queue, "c", 1)
    with pytest.raises(Refusal, match="stale"):
        say(queue, "a", 1, first)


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
    assert own.queue.figures() == QueryQueue(own.archive, 1.0, 60).figures() == figures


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
    queue = QueryQueue(own.archive, 0.0, 60)
    assert queue.undo("a", None) == first
    assert queue.changes(0) == queue.book.open_queries() == before[:1]
    assert isinstance(before[0], Query)
    assert [c.p_first for c in own.archive] == [x.p_first for x in read_answers(own.archive)] == [0]
    with pytest.raises(Refusal, match="no answer of yours"):
        queue.undo("a", None)
