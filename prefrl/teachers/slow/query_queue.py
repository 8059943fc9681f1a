"""Hands out open queries, and takes their answers. It is safe to call from any thread."""

import math
import threading
import time
import zlib
from collections import defaultdict, deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from statistics import median
from typing import Any, TypeVar

from prefrl.core import PLACES, Comparison, Marks, Query, to_marks
from prefrl.feedback.answers import Answer, AnswerBook, read_answers, read_names, verdict
from prefrl.feedback.archive import Archive
from prefrl.feedback.kinds import Kind
from prefrl.teachers.slow.clips import KEY_LENGTH, Clips, key_of
from prefrl.teachers.slow.leases import Leases
from prefrl.teachers.slow.opinions import Opinions

Item = TypeVar("Item")

_AFTERTHOUGHT_SECONDS = 5
"""The seconds for which a run stays open after an answer at the page, so that the last one can be undone."""
_RECENT = 20
"""So many of the latest answers tell the pace, and can be picked from a list to be mended."""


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

    def turned(self, items: tuple[Item, ...]) -> tuple[Item, ...]:
        """Puts what belongs to a query's fragments into the order in which they are shown, or back again."""
        return items if self.first_on_left else items[::-1]


@dataclass(frozen=True)
class Withdrawn:
    """An open query that can no longer be shown. Another is asked in its place."""

    id: str


class QueryQueue:
    """A query is leased to one author at a time. `illustrated` says whether it has files in `clips/`."""

    def __init__(
        self,
        archive: Archive,
        kind: Kind,
        overlap: float,
        lease_seconds: float,
        repeat: float = 0.0,
        illustrated: bool = True,
    ) -> None:
        self.kind, self.book, self.clips = kind, AnswerBook(archive, kind.name), Clips(archive.path.parent)
        self._sizes = {key_of(query_id): size for query_id, size in archive.sizes().items()}
        self._lock, self._leases = threading.Condition(), Leases(lease_seconds)
        answers = read_answers(archive)
        self._opinions, self._names = Opinions(answers, overlap, repeat), read_names(archive)
        self._seconds = deque((answer.seconds for answer in answers if answer.seconds), _RECENT)
        self.answered_at = -math.inf
        """When the latest answer came, by `time.monotonic`."""
        self.asking = True
        """Whether new queries are taken, and repeats and second opinions are offered."""
        self._put_off: dict[str, dict[str, None]] = defaultdict(dict)
        self._open = {key_of(query.id): query.id for query in self.book.open_queries()}
        self._changed: dict[str, None] = {}
        self.dismissed = False
        """Whether the run has counted its labels for the last time, so that none may change."""
        self._at_pages: set[str] = set()
        self._undone: set[str] = set()
        self._stay_until = 0.0
        if illustrated:
            self.clips.keep_only({*self._open, *self._opinions.by_key})

    def __contains__(self, query: Query) -> bool:
        return self._id(key_of(query.id)) is not None

    def post(self, query: Query) -> None:
        """Opens a query, whose clips must have been written. Once the asking has ended, it is withdrawn instead."""
        with self._lock:
            if not self.asking:
                return self._note(query.id, (None, []))
            self.book.post(query)
            self._open[key_of(query.id)], self._sizes[key_of(query.id)] = query.id, len(query.fragments)
            self._lock.notify_all()

    def ticket(self, text: str) -> Ticket:
        key, ending = text[:KEY_LENGTH], text[KEY_LENGTH:]
        if self._id(key) is None or ending not in ("a", "b", "ra", "rb"):
            raise Refusal(404, f"There is no query with the id {text[:40]!r} in this run.")
        return Ticket(key, ending[-1] == "a", ending[0] == "r")

    def query(self, ticket: Ticket) -> Query:
        with self._lock:
            return self.book.query(str(self._id(ticket.key)))

    def sides(self, ticket: Ticket) -> tuple[str, ...]:
        """Returns the names of a query's clips, in the order in which they are shown."""
        return ticket.turned(PLACES[: self._sizes[ticket.key]])

    def endings(self, ticket: Ticket) -> tuple[float | None, ...]:
        """Returns, for each clip as it is shown, the share of it after which its episode ends, if it does."""
        with self._lock:
            clips = self.query(ticket).open() if self._id(ticket.key) else ()
        return ticket.turned(tuple((len(x.played()) - 1) / len(x) if x.terminated else None for x in clips))

    def lease(self, author: str, holding: Collection[str], screen: Collection[str] | None = None) -> Ticket | None:
        """Returns the next query for `author`, other than the tickets in `holding`, whose leases are renewed.

        A page says which of them is on its `screen`. With none there, it may take one that another page does not show.
        """
        with self._lock:
            self.renew(author, holding, screen)
            held, idle = {text[:KEY_LENGTH] for text in holding}, not (holding if screen is None else screen)
            ticket = next((x for x in self._offers(author, idle) if x.key not in held), None)
            if self.dismissed or not ticket:
                return None
            self._put_off[author].pop(ticket.key, None)
            self._leases.grant(ticket.key, author, seen=screen is None or idle, polled=screen is not None)
            return ticket

    def renew(self, author: str, holding: Collection[str], screen: Collection[str] | None = None) -> list[str]:
        """Returns the tickets of `holding` that are still the author's to answer."""
        with self._lock:
            self._leases.expire()
            if screen is not None:
                self._at_pages.add(author)
            kept = [x for x in holding if self._may_keep(author, x, x in (screen or ()))]
            for text in kept:
                self._leases.grant(text[:KEY_LENGTH], author, screen is None or text in screen, screen is not None)
            return kept

    def leave(self, author: str) -> None:
        """Frees an author's queries for the next person at their screen, whom the run gives a moment to ask."""
        with self._lock:
            for key in self._leases.of(author):
                self._leases.release(key)
            self._stay_for(author)

    def put_off(self, ticket: Ticket, author: str) -> None:
        """Frees a query for others. It comes back to this author once nothing else is left for them."""
        with self._lock:
            if ticket.key in self._leases.of(author):
                self._leases.move_on(ticket.key, author)
            self._put_off[author].pop(ticket.key, None)
            self._put_off[author][ticket.key] = None

    def set_asking(self, asking: bool) -> None:
        """Ends the asking, which withdraws the open queries, or takes it up again."""
        with self._lock:
            self.asking = asking
            for key in () if asking else list(self._open):
                self.pass_over(Ticket(key, True))

    def answer(self, ticket: Ticket, author: str, given: Any) -> bool:
        """Stores an answer on disk, even a late one. Returns False if it is one that was stored already."""
        marks = to_marks(given, self._sizes[ticket.key])
        with self._lock:
            if earlier := self._opinions.of(author).get((ticket.key, ticket.repeat)):
                if earlier.marks == marks:
                    return False
                raise Refusal(409, "You have already answered this query otherwise. To change that, undo it by its id.")
            if self.dismissed:
                raise Refusal(410, "The run has ended, so that answer was not saved.")
            query_id, before = str(self._id(ticket.key)), self._verdict(ticket.key)
            seconds = self._leases.seconds_shown(ticket.key, author)
            answer = Answer(query_id, author, marks, ticket.first_on_left, time.time(), seconds, ticket.repeat)
            self.book.add(answer)
            self._opinions.add(answer)
            self._seconds.extend([seconds] if seconds else [])
            self.answered_at = time.monotonic()
            self._open.pop(ticket.key, None)
            self._undone.discard(ticket.key)
            self._leases.move_on(ticket.key, author)
            self._stay_for(author)
            self._note(query_id, before)
            return True

    def undo(self, author: str, ticket: Ticket | None) -> tuple[Ticket, Marks | None]:
        """Takes back an answer, by default the author's last. Returns its query, leased to them again, and marks."""
        with self._lock:
            given = self._opinions.of(author)
            answer = given.get((ticket.key, ticket.repeat)) if ticket else next(reversed(given.values()), None)
            if answer is None:
                raise Refusal(409, "There is no answer of yours to undo.")
            if self.dismissed:
                raise Refusal(410, "The run has ended and has counted that answer, so it was not taken back.")
            key = key_of(answer.id)
            before = self._verdict(key)
            self.book.remove(answer)
            self._opinions.remove(answer)
            if key not in self._opinions.by_key:
                self._open[key] = answer.id
            self._undone.add(key)
            self._leases.grant(key, author, seen=True, polled=False)
            self._note(answer.id, before)
            return _ticket_of(answer), answer.marks

    def recent(self, author: str) -> list[tuple[Ticket, Answer]]:
        """Returns an author's latest answers, newest first."""
        with self._lock:
            return [(_ticket_of(x), x) for x in islice(reversed(self._opinions.of(author).values()), _RECENT)]

    def pace(self) -> float | None:
        """Returns the median of the seconds that the latest answers took."""
        with self._lock:
            return median(self._seconds) if self._seconds else None

    def rename(self, author: str, name: str) -> None:
        """Says what an author is called. That moves no answer, so two people may have one name."""
        with self._lock:
            if self._names.get(author, author) != name:
                self.book.rename(author, name)
                self._names[author] = name

    def people(self) -> list[dict[str, Any]]:
        """Returns everybody who has answered, so that one of them can be recognised at another browser."""
        with self._lock:
            names, answers_of = self._names, self._opinions.of
            return [
                {"author": x, "name": names.get(x, x), "caption": caption, "answers": len(answers_of(x))}
                for x, caption in self._opinions.captions(names).items()
            ]

    def pass_over(self, ticket: Ticket) -> None:
        """Gives up a query that cannot be shown or judged. If it has no answer yet, another is asked in its place."""
        with self._lock:
            self._leases.release(ticket.key)
            self._opinions.give_up(ticket.key)
            if query_id := self._open.pop(ticket.key, None):
                self.book.withdraw(query_id)
                self._note(query_id, (None, []))

    def dismiss(self, at_once: bool = False) -> bool:
        """Closes the queue to answers and undos, unless a query is on somebody's screen. Returns whether it is closed.

        It first waits out the seconds in which the last answer may be undone. With `at_once` it does not, and only a
        query that an undo has brought back keeps it open.
        """

        def is_awaited() -> bool:
            return any(key in self._undone or not at_once for key in self._leases.watched())

        with self._lock:
            while not (at_once or is_awaited()) and (left := self._stay_until - time.monotonic()) > 0:
                self._lock.wait(left)
            self.dismissed = self.dismissed or not is_awaited()
            return self.dismissed

    def watched(self) -> int:
        """Returns how many open queries are on a screen."""
        with self._lock:
            return sum(key in self._open for key in self._leases.watched())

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
        """Returns whether a query that was answered or passed over will not be shown again."""
        with self._lock:
            return ticket.key not in self._opinions.by_key or not self._opinions.wants_more(ticket.key)

    def unclaimed(self) -> int:
        """Returns how many open queries nobody has leased."""
        with self._lock:
            return len(self._open) - sum(key in self._open for key in self._leases)

    def figures(self) -> dict[str, Any]:
        with self._lock:
            agreement = self._opinions.figures(self._names)
            return {"labels": len(self._opinions.by_key), "open": len(self._open), **agreement}

    def _stay_for(self, author: str) -> None:
        if author in self._at_pages:
            self._stay_until = time.monotonic() + _AFTERTHOUGHT_SECONDS

    def _offers(self, author: str, idle: bool) -> Iterator[Ticket]:
        """Yields what `author` may be shown. Their own lease comes first, so that asking twice gives the same one."""
        leases, put_off = self._leases, self._put_off[author]
        again = chain(self._opinions.repeats(author), self._opinions.second_opinions(author)) if self.asking else ()
        wanted = (key for key in chain(again, self._open) if key not in leases)
        spare = (key for key in leases.unwatched() if key in self._open) if idle else ()
        passed = set()
        for key in chain(leases.of(author), wanted, spare):
            if key in put_off:
                passed.add(key)
            else:
                yield self._ticket_for(key, author)
        yield from (self._ticket_for(key, author) for key in list(put_off) if idle and key in passed)

    def _ticket_for(self, key: str, author: str) -> Ticket:
        if earlier := self._opinions.of(author).get((key, False)):
            return Ticket(key, not earlier.first_on_left, repeat=True)
        return Ticket(key, zlib.crc32(key_of(key + author).encode()) % 2 == 0)

    def _may_keep(self, author: str, ticket: str, shown: bool) -> bool:
        key, repeat = ticket[:KEY_LENGTH], ticket[KEY_LENGTH:].startswith("r")
        if (key, repeat) in self._opinions.of(author) or self._id(key) is None:
            return False
        if key in self._leases:
            return key in self._leases.of(author)
        return key in self._open or shown or self._opinions.wants_more(key)

    def _id(self, key: str) -> str | None:
        given = self._opinions.by_key.get(key)
        return given[0].id if given else self._open.get(key)

    def _verdict(self, key: str) -> tuple[Marks | None, list[str]] | None:
        """Returns the query's marks and their authors, or None if it has no answer."""
        given = self._opinions.by_key.get(key)
        return verdict((answer.author, answer.marks) for answer in given) if given else None

    def _note(self, query_id: str, before: tuple[Marks | None, list[str]] | None) -> None:
        if (self._verdict(key_of(query_id)) or ())[:1] != (before or ())[:1]:
            self._changed[query_id] = None
            self._lock.notify_all()

    def _state_of(self, query_id: str) -> Query | Comparison | Withdrawn:
        if self._id(key_of(query_id)) is None:
            return Withdrawn(query_id)
        query, label = self.book.query(query_id), self._verdict(key_of(query_id))
        return Comparison(query, label[0], self.kind.name, label[1]) if label else query


def _ticket_of(answer: Answer) -> Ticket:
    return Ticket(key_of(answer.id), answer.first_on_left, answer.repeat)
