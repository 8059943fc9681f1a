"""What slow teachers add to the archive: the queries that wait for them, and who answered what."""

import sqlite3
import time
from dataclasses import astuple, dataclass
from statistics import fmean

from prefrl.core import Query
from prefrl.feedback.archive import SIDES, Archive, query_from, row_of

_OPINIONS = """(
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL,
    author TEXT NOT NULL,
    p_first REAL,
    first_on_left INTEGER NOT NULL,
    answered_at REAL NOT NULL,
    UNIQUE (id, author)
)"""
_TABLES = ("answers", "repeats")
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS open_queries (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, {SIDES});
CREATE TABLE IF NOT EXISTS answers {_OPINIONS};
CREATE TABLE IF NOT EXISTS repeats {_OPINIONS};
CREATE TABLE IF NOT EXISTS people (author TEXT PRIMARY KEY, name TEXT NOT NULL);
"""


@dataclass(frozen=True, slots=True)
class Answer:
    id: str
    author: str
    """Who gave it. People may also have a name, which is only what they are called on the page and in reports."""
    p_first: float | None
    first_on_left: bool
    answered_at: float
    repeat: bool = False
    """Whether its author was shown the query for the second time."""


class AnswerBook:
    """Each change is one transaction, after which a query is either open or a comparison, never both."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        with archive.writing() as database:
            database.executescript(_SCHEMA)

    def post(self, query: Query) -> None:
        with self._archive.writing() as database:
            database.execute("INSERT INTO open_queries VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", (query.id, *row_of(query)))

    def withdraw(self, query_id: str) -> None:
        with self._archive.writing() as database:
            database.execute("DELETE FROM open_queries WHERE id = ?", [query_id])

    def open_queries(self) -> list[Query]:
        with self._archive.reading() as database:
            rows = database.execute(f"SELECT id, {SIDES} FROM open_queries ORDER BY number").fetchall()
        return [query_from(*row) for row in rows]

    def query(self, query_id: str) -> Query:
        select = f"SELECT id, {SIDES} FROM {{}} WHERE id = :id"
        either = f"{select.format('open_queries')} UNION ALL {select.format('comparisons')}"
        with self._archive.reading() as database:
            return query_from(*database.execute(either, {"id": query_id}).fetchone())

    def add(self, answer: Answer) -> None:
        with self._archive.writing() as database:
            database.execute(f"INSERT INTO {_TABLES[answer.repeat]} VALUES (NULL, ?, ?, ?, ?, ?)", astuple(answer)[:-1])
            _settle(database, answer.id)

    def remove(self, answer: Answer) -> None:
        with self._archive.writing() as database:
            table = _TABLES[answer.repeat]
            database.execute(f"DELETE FROM {table} WHERE id = ? AND author = ?", (answer.id, answer.author))
            _settle(database, answer.id)

    def rename(self, author: str, name: str) -> None:
        with self._archive.writing() as database:
            database.execute("INSERT OR REPLACE INTO people VALUES (?, ?)", (author, name))


def read_answers(archive: Archive) -> list[Answer]:
    """Returns the answers, oldest first. There are none unless a slow teacher taught."""
    answers = [Answer(*row[1:], repeat=x == "repeats") for x in _TABLES for row in archive.rows(x)]  # type: ignore[misc]
    return sorted(answers, key=lambda answer: answer.answered_at)


def read_names(archive: Archive) -> dict[str, str]:
    """Returns the names that authors have given themselves."""
    return dict(archive.rows("people"))


def verdict(labels: list[float | None]) -> float | None:
    """Returns the mean of the opinions on one query, or a skip if all of them are skips."""
    given = [label for label in labels if label is not None]
    return fmean(given) if given else None


def _settle(database: sqlite3.Connection, query_id: str) -> None:
    select = " UNION ALL ".join(f"SELECT p_first FROM {table} WHERE id = :id" for table in _TABLES)
    labels = [row[0] for row in database.execute(select, {"id": query_id})]
    values = {"id": query_id, "p": verdict(labels), "now": time.time()}
    statements = (
        (
            f"INSERT INTO comparisons SELECT NULL, id, :p, 'teacher', :now, {SIDES} FROM open_queries WHERE id = :id",
            "DELETE FROM open_queries WHERE id = :id",
            "UPDATE comparisons SET p_first = :p WHERE id = :id",
        )
        if labels
        else (
            f"INSERT INTO open_queries SELECT NULL, id, {SIDES} FROM comparisons WHERE id = :id",
            "DELETE FROM comparisons WHERE id = :id",
        )
    )
    for statement in statements:
        database.execute(statement, values)
