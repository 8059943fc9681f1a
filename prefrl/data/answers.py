"""What people add to the archive: the queries that wait for them, and who answered what."""

import sqlite3
import time
from dataclasses import astuple, dataclass
from statistics import fmean

from prefrl.core import Query
from prefrl.data.archive import SIDES, Archive, query_from, row_of

_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS open_queries (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, {SIDES});
CREATE TABLE IF NOT EXISTS answers (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL,
    author TEXT NOT NULL,
    p_first REAL,
    first_on_left INTEGER NOT NULL,
    answered_at REAL NOT NULL,
    UNIQUE (id, author)
);
"""


@dataclass(frozen=True, slots=True)
class Answer:
    id: str
    author: str
    p_first: float | None
    first_on_left: bool
    answered_at: float


class AnswerBook:
    """Each change is one transaction, after which a query is either open or a comparison, never both."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        with archive.writing() as database:
            database.executescript(_SCHEMA)

    def post(self, query: Query) -> None:
        with self._archive.writing() as database:
            database.execute("INSERT INTO open_queries VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", (query.id, *row_of(query)))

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
            database.execute("INSERT INTO answers VALUES (NULL, ?, ?, ?, ?, ?)", astuple(answer))
            _settle(database, answer.id)

    def remove(self, answer: Answer) -> None:
        with self._archive.writing() as database:
            database.execute("DELETE FROM answers WHERE id = ? AND author = ?", (answer.id, answer.author))
            _settle(database, answer.id)


def read_answers(archive: Archive) -> list[Answer]:
    """Returns the answers, oldest first. There are none unless people taught."""
    with archive.reading() as database:
        if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'answers'").fetchone():
            return []
        return [Answer(*row[1:]) for row in database.execute("SELECT * FROM answers ORDER BY number")]


def verdict(labels: list[float | None]) -> float | None:
    """Returns the mean of the opinions on one query, or a skip if all of them are skips."""
    given = [label for label in labels if label is not None]
    return fmean(given) if given else None


def agreement(answers: list[Answer]) -> tuple[int, int]:
    """Returns on how many of the queries that were answered twice the answers agree, and how many those are."""
    given: dict[str, list[float]] = {}
    for answer in answers:
        if answer.p_first is not None:
            given.setdefault(answer.id, []).append(answer.p_first)
    twice = [len(set(labels)) == 1 for labels in given.values() if labels[1:]]
    return sum(twice), len(twice)


def _settle(database: sqlite3.Connection, query_id: str) -> None:
    labels = [row[0] for row in database.execute("SELECT p_first FROM answers WHERE id = ?", [query_id])]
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
