"""Hands open queries to people, and takes their answers. Safe to call from any thread."""

import threading
import time
import zlib
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prefrl.core import Comparison, Query
from prefrl.data.answers import Answer, AnswerBook, agreement, read_answers, verdict
from prefrl.data.archive import Archive
from prefrl.teachers.human.clips import SIDES, Clips, key_of

CHOICES = {"left": 1.0, "right": 0.0, "tie": 0.5, "skip": None}
"""The probability that the left clip is better."""


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Ticket:
    """A query with its sides as one person sees them. Its text carries both, so it outlives a restart."""

    key: str
    first_on_left: bool

    def __str__(self) -> str:
        return self.key + "ba"[self.first_on_left]

    def side(self, place: str) -> str:
        return SIDES[(place == "left") != self.first_on_left]


class QueryQueue:
    """A query is leased to one person at a time. A share `overlap` of them takes a second opinion."""

    def __init__(self, archive: Archive, overlap: float, lease_seconds: float) -> None:
        self.book, self.clips = AnswerBook(archive), Clips(archive.path.parent)
        self._overlap, self._lease_seconds = overlap, lease_seconds
        self._lock = threading.Condition()
        self._answers = read_answers(archive)
        self._given: dict[str, list[Answer]] = {}
        for answer in self._answers:
            self._given.setdefault(key_of(answer.id), []).append(answer)
        self._ids = {key: answers[0].id for key, answers in self._given.items()}
        self._ids |= {key_of(query.id): query.id for query in self.book.open_queries()}
        self._leases: dict[str, tuple[str, float]] = {}
        self._changed: dict[str, None] = {}
        self.clips.keep_only(set(self._ids))

    def __contains__(self, query: Query) -> bool:
        return key_of(query.id) in self._ids

    def post(self, query: Query) -> None:
        """Call it once the clips are written."""
        with self._lock:
            self.book.post(query)
            self._ids[key_of(query.id)] = query.id

    def lease(self, author: str, holding: Collection[str]) -> Ticket | None:
        """Returns the next query for `author`, other than the tickets in `holding`."""
        with self._lock:
            now, held = time.monotonic(), {text[:-1] for text in holding}
            self._leases = {key: lease for key, lease in self._leases.items() if lease[1] > now}
            free = [
                key
                for key in self._ids
                if self._takes(key, author) and key not in held and self._leases.get(key, [author])[0] == author
            ]
            if not free:
                return None
            # Their own lease first, so that asking twice gives the same pair; then second opinions.
            key = max(free, key=lambda key: (key in self._leases, key in self._given))
            self._leases[key] = author, now + self._lease_seconds
            return Ticket(key, zlib.crc32(key_of(key + author).encode()) % 2 == 0)

    def answer(self, text: str, author: str, choice: str) -> bool:
        """Stores an answer on disk. Returns False if it repeats one that was stored already."""
        with self._lock:
            ticket, p_left = self._ticket(text), CHOICES[choice]
            p_first = p_left if p_left is None or ticket.first_on_left else 1 - p_left
            if own := self._own(ticket.key, author):
                if own.p_first == p_first:
                    return False
                raise Refusal(409, "You have already answered this pair otherwise. Undo that answer first.")
            if not self._takes(ticket.key, author):
                raise Refusal(409, "This pair is stale: someone else has answered it.")
            answer = Answer(self._ids[ticket.key], author, p_first, ticket.first_on_left, time.time())
            self.book.add(answer)
            self._answers.append(answer)
            self._update(ticket.key, [*self._given.get(ticket.key, ()), answer])
            self._leases.pop(ticket.key, None)
            return True

    def undo(self, author: str, text: str | None) -> Ticket:
        """Takes back an answer, by default the author's last, and leases its query to them again."""
        with self._lock:
            if text is None:
                answer = next((x for x in reversed(self._answers) if x.author == author), None)
            else:
                answer = self._own(self._ticket(text).key, author)
            if answer is None:
                raise Refusal(409, "There is no answer of yours to undo.")
            key = key_of(answer.id)
            self.book.remove(answer)
            self._answers.remove(answer)
            self._update(key, [x for x in self._given[key] if x is not answer])
            self._leases[key] = author, time.monotonic() + self._lease_seconds
            return Ticket(key, bool(answer.first_on_left))

    def clip(self, text: str, place: str) -> Path:
        ticket = self._ticket(text)
        if path := self.clips.find(ticket.key, ticket.side(place)):
            return path
        raise Refusal(404, f"The clip is missing from {self.clips.folder.name}/ in the run directory.")

    def changes(self, wait: float) -> list[Query | Comparison]:
        """Returns the comparisons that are new or revised since the last call, and the queries that are open again."""
        with self._lock:
            self._lock.wait_for(lambda: self._changed, wait)
            changed, self._changed = self._changed, {}
            queries = [(self.book.query(self._ids[key]), self._given.get(key)) for key in changed]
            return [Comparison(query, _verdict(given)) if given else query for query, given in queries]

    def unclaimed(self) -> int:
        """Returns how many open queries nobody has leased."""
        with self._lock:
            return len(self._ids) - len(self._given) - len(self._leases.keys() - self._given.keys())

    def figures(self) -> dict[str, Any]:
        with self._lock:
            agreed, twice = agreement(self._answers)
            return {
                "labels": len(self._given),
                "open": len(self._ids) - len(self._given),
                "authors": dict(Counter(answer.author for answer in self._answers)),
                "answered_twice": twice,
                "agreement": agreed / twice if twice else None,
            }

    def _ticket(self, text: str) -> Ticket:
        if text[:-1] not in self._ids or text[-1] not in "ab":
            raise Refusal(404, f"There is no pair with the id {text[:40]!r} in this run.")
        return Ticket(text[:-1], text[-1] == "a")

    def _own(self, key: str, author: str) -> Answer | None:
        return next((answer for answer in self._given.get(key, ()) if answer.author == author), None)

    def _takes(self, key: str, author: str) -> bool:
        given = self._given.get(key)
        return not given or (len(given) == 1 and given[0].author != author and int(key[:8], 16) < self._overlap * 16**8)

    def _update(self, key: str, answers: list[Answer]) -> None:
        before = self._given.pop(key, None)
        if answers:
            self._given[key] = answers
        if not (before and answers and _verdict(before) == _verdict(answers)):
            self._changed[key] = None
            self._lock.notify_all()


def _verdict(answers: list[Answer]) -> float | None:
    return verdict([answer.p_first for answer in answers])
