"""What slow teachers add to the archive: the queries that wait for them, who answered what, and a model's replies."""

import sqlite3
import time
from collections.abc import Iterable
from dataclasses import astuple, dataclass
from statistics import fmean

from prefrl.core import Marks, Query
from prefrl.feedback.archive import Archive
from prefrl.feedback.schema import from_cells, get_query, put_query, to_cells

_ANSWER_TABLES = ("answers", "repeats")
_REPLY_TABLES = ("replies", "follow_ups")


@dataclass(frozen=True, slots=True)
class Answer:
    id: str
    author: str
    """Who gave it. People may also have a name, which is only what they are called on the page and in reports."""
    marks: Marks | None
    first_on_left: bool
    """Whether the fragments were shown in their order, and not in reverse."""
    answered_at: float
    seconds: float | None = None
    """How long it was on its author's screen, if that is known."""
    repeat: bool = False
    """Whether its author was shown the query for the second time."""


class AnswerBook:
    """Stores open queries and their answers. After each change, a query is either open or a comparison, never both."""

    def __init__(self, archive: Archive, kind: str) -> None:
        self._archive, self._kind = archive, kind

    def post(self, query: Query) -> None:
        with self._archive.writing() as database:
            database.execute("INSERT INTO open_queries VALUES (NULL, ?)", [query.id])
            put_query(database, query)

    def withdraw(self, query_id: str) -> None:
        with self._archive.writing() as database:
            if database.execute("DELETE FROM open_queries WHERE id = ?", [query_id]).rowcount:
                database.execute("DELETE FROM fragments WHERE id = ?", [query_id])

    def open_queries(self) -> list[Query]:
        return read_open_queries(self._archive)

    def query(self, query_id: str) -> Query:
        with self._archive.reading() as database:
            return get_query(database, query_id)

    def add(self, answer: Answer) -> None:
        row = (
            answer.id,
            answer.author,
            *to_cells(answer.marks),
            answer.first_on_left,
            answer.answered_at,
            answer.seconds,
        )
        with self._archive.writing() as database:
            database.execute(f"INSERT INTO {_ANSWER_TABLES[answer.repeat]} VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", row)
            self._settle(database, answer.id)

    def remove(self, answer: Answer) -> None:
        with self._archive.writing() as database:
            table = _ANSWER_TABLES[answer.repeat]
            database.execute(f"DELETE FROM {table} WHERE id = ? AND author = ?", (answer.id, answer.author))
            self._settle(database, answer.id)

    def rename(self, author: str, name: str) -> None:
        with self._archive.writing() as database:
            database.execute("INSERT OR REPLACE INTO people VALUES (?, ?)", (author, name))

    def _settle(self, database: sqlite3.Connection, query_id: str) -> None:
        select = " UNION ALL ".join(f"SELECT author, p_first, marks FROM {x} WHERE id = :id" for x in _ANSWER_TABLES)
        opinions = [(author, from_cells(*cells)) for author, *cells in database.execute(select, {"id": query_id})]
        if not opinions:
            database.execute("INSERT INTO open_queries VALUES (NULL, ?)", [query_id])
            database.execute("DELETE FROM comparisons WHERE id = ?", [query_id])
            return
        marks, authors = verdict(opinions)
        row = *to_cells(marks), "\n".join(authors), query_id
        if database.execute("DELETE FROM open_queries WHERE id = ?", [query_id]).rowcount:
            columns = "p_first, marks, authors, id, kind, origin, stored_at"
            insert = f"INSERT INTO comparisons ({columns}) VALUES (?, ?, ?, ?, ?, 'teacher', ?)"
            database.execute(insert, (*row, self._kind, time.time()))
        else:
            database.execute("UPDATE comparisons SET p_first = ?, marks = ?, authors = ? WHERE id = ?", row)


def read_open_queries(archive: Archive) -> list[Query]:
    with archive.reading() as database:
        rows = database.execute("SELECT id FROM open_queries ORDER BY number").fetchall()
        return [get_query(database, *row) for row in rows]


def read_answers(archive: Archive) -> list[Answer]:
    """Returns the answers, oldest first. There are none unless a slow teacher taught."""
    answers = [
        Answer(query_id, author, from_cells(p_first, marks), bool(on_left), at, seconds, table == "repeats")
        for table in _ANSWER_TABLES
        for _, query_id, author, p_first, marks, on_left, at, seconds in archive.rows(table)
    ]
    return sorted(answers, key=lambda answer: answer.answered_at)


def read_names(archive: Archive) -> dict[str, str]:
    """Returns the names that authors have given themselves."""
    return dict(archive.rows("people", order="author"))


def verdict(opinions: Iterable[tuple[str, Marks | None]]) -> tuple[Marks | None, list[str]]:
    """Returns the mean of the authors' marks for one query and who gave them, or a skip if all of them are skips."""
    given = [(author, marks) for author, marks in opinions if marks is not None]
    means = tuple(map(fmean, zip(*(marks for _, marks in given), strict=True)))
    return means or None, sorted({author for author, _ in given})


def clips_shown(archive: Archive, keeps: bool) -> int:
    """Counts the clips that the teacher had to watch. With `keeps`, one that the query before it had is not new."""
    sizes, asked, answers = archive.sizes(), archive.ids("teacher"), read_answers(archive)
    shown = sum(sizes[x] for x in [*(answer.id for answer in answers), *asked - {answer.id for answer in answers}])
    before: set[bytes] = set()
    for clips in ({x.public for x in c.query.fragments} for c in (archive if keeps else ()) if c.query.id in asked):
        shown, before = shown - bool(clips & before), clips
    return shown


@dataclass(frozen=True)
class Reply:
    """One reply of a model teacher, word for word, and the tokens that it cost."""

    id: str
    first_on_left: bool
    repeat: bool
    model: str
    text: str
    readable: bool
    """Whether the model ended it by itself, with a verdict."""
    prompt_tokens: int
    completion_tokens: int
    follow_up: bool = False
    """Whether it answers the request for the verdict alone."""


class ReplyBook:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive

    def add(self, reply: Reply) -> None:
        insert = f"INSERT OR REPLACE INTO {_REPLY_TABLES[reply.follow_up]} VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
        with self._archive.writing() as database:
            database.execute(insert, astuple(reply)[:-1])

    def find(self, query_id: str, first_on_left: bool, repeat: bool, follow_up: bool) -> Reply | None:
        """Returns the stored reply to exactly this request, if there is one."""
        select = (
            f"SELECT *, {follow_up:d} FROM {_REPLY_TABLES[follow_up]} WHERE id = ? AND first_on_left = ? AND repeat = ?"
        )
        with self._archive.reading() as database:
            row = database.execute(select, (query_id, first_on_left, repeat)).fetchone()
        return Reply(*row) if row else None


def read_replies(archive: Archive) -> list[Reply]:
    """Returns the replies, oldest first, each followed by its follow-up. There are none unless a model taught."""
    first, later = (
        [Reply(*row) for row in archive.rows(x, f"*, {x == 'follow_ups':d}", "rowid")] for x in _REPLY_TABLES
    )
    follow_ups = {(x.id, x.first_on_left, x.repeat): x for x in later}
    return [reply for x in first for reply in (x, follow_ups.get((x.id, x.first_on_left, x.repeat))) if reply]


def reply_totals(replies: list[Reply]) -> dict[str, int]:
    return {
        "replies": len(replies),
        "unreadable_replies": sum(not x.readable for x in replies),
        "prompt_tokens": sum(x.prompt_tokens for x in replies),
        "completion_tokens": sum(x.completion_tokens for x in replies),
    }
