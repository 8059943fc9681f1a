"""Hands out open queries, and takes their answers. It is safe to call from any thread."""

import threading
import time
import zlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

from prefrl.core import Comparison, Query
from prefrl.data.answers import Answer, AnswerBook, read_answers, verdict
from prefrl.data.archive import Archive
from prefrl.teachers.slow.clips import KEY_LENGTH, SIDES, Clips, key_of
from prefrl.teachers.slow.opinions import Opinions


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Ticket:
    """A query with its sides as one author sees them. Its text says all of that, and so outlives a restart."""

    key: str
    first_on_left: bool
    repeat: bool = False

    def __str__(self) -> str:
        return self.key + "r" * self.repeat + "ba"[self.first_on_left]

    def side(self, place: str) -> str:
        return SIDES[(place == "left") != self.first_on_left]

    def turned(self, label: float | None) -> float | None:
        """Turns the probability that the left is better into `p_first`, or the other way round."""
        return label if label is None or self.first_on_left else 1 - label


@dataclass(frozen=True)
class Withdrawn:
    """An open query that can no longer be shown. Another is asked in its place."""

    id: str


class QueryQueue:
    """A query is leased to one author at a time. `illustrated` says whether it needs its two files in `clips/`."""

    def __init__(
        self, archive: Archive, overlap: float, lease_seconds: float, repeat: float = 0.0, illustrated: bool = True
    ) -> None:
        self.book, self.clips = AnswerBook(archive), Clips(archive.path.parent)
        self._lease_seconds, self._illustrated = lease_seconds, illustrated
        self._lock = threading.Condition()
        self._index: Callable[[], Opinions] = lambda: Opinions(read_answers(archive), overlap, repeat)
        self._opinions = self._index()
        self._open = {key_of(query.id): query.id for query in self.book.open_queries()}
        self._leases: dict[str, tuple[str, float]] = {}
        self._changed: dict[str, None] = {}
        if illustrated:
            self.clips.keep_only({*self._open, *self._opinions.by_key})

    def __contains__(self, query: Query) -> bool:
        return self._id(key_of(query.id)) is not None

    def post(self, query: Query) -> None:
        """Opens a query, whose clips must have been written."""
        with self._lock:
            self.book.post(query)
            self._open[key_of(query.id)] = query.id
            self._lock.notify_all()

    def ticket(self, text: str) -> Ticket:
        key, ending = text[:KEY_LENGTH], text[KEY_LENGTH:]
        if self._id(key) is None or ending not in ("a", "b", "ra", "rb"):
            raise Refusal(404, f"There is no pair with the id {text[:40]!r} in this run.")
        return Ticket(key, ending[-1] == "a", ending[0] == "r")

    def query(self, ticket: Ticket) -> Query:
        with self._lock:
            return self.book.query(str(self._id(ticket.key)))

    def lease(self, author: str, holding: Collection[str]) -> Ticket | None:
        """Returns the next query for `author`, other than the tickets in `holding`, whose leases are renewed."""
        with self._lock:
            self.renew(author, holding)
            held = {text[:KEY_LENGTH] for text in holding}
            while ticket := next((x for x in self._offers(author) if x.key not in held), None):
                if not self._illustrated or all(self.clips.find(ticket.key, side) for side in SIDES):
                    self._leases[ticket.key] = author, time.monotonic() + self._lease_seconds
                    return ticket
                self._pass_over(ticket.key)
            return None

    def renew(self, author: str, holding: Collection[str]) -> None:
        with self._lock:
            now = time.monotonic()
            self._leases = {key: lease for key, lease in self._leases.items() if lease[1] > now}
            for key in (text[:KEY_LENGTH] for text in holding):
                if self._leases.get(key, [author])[0] == author and (key in self._leases or key in self._open):
                    self._leases[key] = author, now + self._lease_seconds

    def answer(self, ticket: Ticket, author: str, p_first: float | None) -> bool:
        """Stores an answer on disk, even a late one. Returns False if it is one that was stored already."""
        with self._lock:
            if own := self._opinions.of(author).get((ticket.key, ticket.repeat)):
                if own.p_first == p_first:
                    return False
                raise Refusal(409, "You have already answered this pair otherwise. Undo that answer first.")
            query_id, before = str(self._id(ticket.key)), self._verdict(ticket.key)
            answer = Answer(query_id, author, p_first, ticket.first_on_left, time.time(), ticket.repeat)
            self.book.add(answer)
            self._opinions.add(answer)
            self._open.pop(ticket.key, None)
            self._leases.pop(ticket.key, None)
            self._note(query_id, before)
            return True

    def undo(self, author: str, ticket: Ticket | None) -> tuple[Ticket, float | None]:
        """Takes back an answer, by default the author's last. Returns its query, leased to them again, and label."""
        with self._lock:
            own = self._opinions.of(author)
            answer = own.get((ticket.key, ticket.repeat)) if ticket else next(reversed(own.values()), None)
            if answer is None:
                raise Refusal(409, "There is no answer of yours to undo.")
            key = key_of(answer.id)
            before = self._verdict(key)
            self.book.remove(answer)
            self._opinions.remove(answer)
            if key not in self._opinions.by_key:
                self._open[key] = answer.id
            self._leases[key] = author, time.monotonic() + self._lease_seconds
            self._note(answer.id, before)
            return Ticket(key, bool(answer.first_on_left), answer.repeat), answer.p_first

    def rename(self, author: str, name: str) -> None:
        """Gives an author's answers and leases another name."""
        with self._lock:
            if author == name:
                return
            if self._opinions.of(author).keys() & self._opinions.of(name).keys():
                raise Refusal(409, f"Someone else is called {name}: you have both answered the same pair.")
            self._leases = {key: (name if own == author else own, end) for key, (own, end) in self._leases.items()}
            if self._opinions.of(author):
                self.book.rename(author, name)
                self._opinions = self._index()

    def changes(self, wait: float) -> list[Query | Comparison | Withdrawn]:
        """Returns what has changed since the last call: comparisons, and queries that are open again or gone."""
        with self._lock:
            self._lock.wait_for(lambda: self._changed, wait)
            changed, self._changed = self._changed, {}
            return [self._state_of(query_id) for query_id in changed]

    def await_work(self, seconds: float) -> None:
        with self._lock:
            self._lock.wait_for(self.unclaimed, seconds)

    def is_settled(self, ticket: Ticket) -> bool:
        """Returns whether an answered query will not be shown again."""
        with self._lock:
            return not self._opinions.wants_more(ticket.key)

    def unclaimed(self) -> int:
        """Returns how many open queries nobody has leased."""
        with self._lock:
            return len(self._open) - sum(key in self._open for key in self._leases)

    def figures(self) -> dict[str, Any]:
        with self._lock:
            return {"labels": len(self._opinions.by_key), "open": len(self._open), **self._opinions.figures()}

    def _offers(self, author: str) -> Iterator[Ticket]:
        """Yields what `author` may be shown. Their own lease comes first, so that asking twice gives the same pair."""
        own = self._opinions.of(author)
        leased = (key for key, (holder, _) in self._leases.items() if holder == author)
        wanted = chain(self._opinions.repeats(author), self._opinions.second_opinions(author), self._open)
        for key in chain(leased, (key for key in wanted if key not in self._leases)):
            if earlier := own.get((key, False)):
                yield Ticket(key, not earlier.first_on_left, repeat=True)
            else:
                yield Ticket(key, zlib.crc32(key_of(key + author).encode()) % 2 == 0)

    def _pass_over(self, key: str) -> None:
        self._leases.pop(key, None)
        self._opinions.give_up(key)
        if query_id := self._open.pop(key, None):
            self.book.withdraw(query_id)
            self._note(query_id, [None])

    def _id(self, key: str) -> str | None:
        given = self._opinions.by_key.get(key)
        return given[0].id if given else self._open.get(key)

    def _verdict(self, key: str) -> list[float | None]:
        """Returns the query's label in a list, which is empty if it has no answer."""
        given = self._opinions.by_key.get(key)
        return [verdict([answer.p_first for answer in given])] if given else []

    def _note(self, query_id: str, before: list[float | None]) -> None:
        if self._verdict(key_of(query_id)) != before:
            self._changed[query_id] = None
            self._lock.notify_all()

    def _state_of(self, query_id: str) -> Query | Comparison | Withdrawn:
        if self._id(key_of(query_id)) is None:
            return Withdrawn(query_id)
        query, label = self.book.query(query_id), self._verdict(key_of(query_id))
        return Comparison(query, *label) if label else query
