"""Every comparison of a run, in SQLite. Eviction from the dataset never touches it."""

import json
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal

from prefrl.core import Comparison, Fragment, Query
from prefrl.errors import TrainingError, UsageError
from prefrl.formats.signature import Signature
from prefrl.formats.storage import check_format, replacing, require_locks

ARCHIVE_FILE = "labels.sqlite"
Origin = Literal["teacher", "labels_from", "demos", "volunteered"]
SIDES = "first_steps, first, first_privileged, second_steps, second, second_privileged"
_VERSION = 2
_SCHEMA = """
CREATE TABLE header (json TEXT NOT NULL);
CREATE TABLE comparisons (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    p_first REAL,
    origin TEXT NOT NULL,
    stored_at REAL NOT NULL,
    first_steps INTEGER NOT NULL,
    first BLOB NOT NULL,
    first_privileged BLOB,
    second_steps INTEGER NOT NULL,
    second BLOB NOT NULL,
    second_privileged BLOB
);
"""


class Archive:
    """Holds no connection between calls, and keeps the default journal: WAL fails on network disks."""

    def __init__(self, path: Path) -> None:
        self.path = path
        require_locks(path.parent)
        with self.reading() as database:
            database.execute("BEGIN")
            # SQLite would read the missing end of a page as zeros.
            pages, size = (database.execute(f"PRAGMA page_{name}").fetchone()[0] for name in ("count", "size"))
            if path.stat().st_size < pages * size:
                raise sqlite3.DatabaseError("its last page is incomplete")
            header = json.loads((database.execute("SELECT json FROM header").fetchone() or ["null"])[0])
            check_format(path, header, "archive", _VERSION)
            self.signature = Signature.from_json(header["signature"])

    @staticmethod
    def create(path: Path, signature: Signature) -> "Archive":
        header = {"format": "prefrl-archive", "version": _VERSION, "signature": signature.to_json()}
        with replacing(path) as partial, closing(sqlite3.connect(partial)) as database, database:
            database.executescript(_SCHEMA)
            database.execute("INSERT INTO header VALUES (?)", [json.dumps(header)])
        return Archive(path)

    def record(self, comparisons: Iterable[Comparison], origin: Origin = "teacher") -> None:
        """Stores the comparisons in one transaction. They are on disk when this returns."""
        rows = ((c.query.id, _real(c.p_first), origin, time.time(), *row_of(c.query)) for c in comparisons)
        with self.writing() as database:
            database.execute("UPDATE header SET json = json_set(json, '$.version', ?)", [_VERSION])
            database.executemany("INSERT INTO comparisons VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def ids(self, origin: Origin | None = None) -> set[str]:
        select = "SELECT id FROM comparisons WHERE origin = coalesce(?, origin)"
        with self.reading() as database:
            return {row[0] for row in database.execute(select, [origin])}

    def labels(self) -> dict[str, float | None]:
        """Returns each comparison's `p_first` by id, without reading its fragments."""
        with self.reading() as database:
            return dict(database.execute("SELECT id, p_first FROM comparisons"))

    def query(self, query_id: str) -> Query | None:
        with self.reading() as database:
            row = database.execute(f"SELECT id, {SIDES} FROM comparisons WHERE id = ?", [query_id]).fetchone()
        return query_from(*row) if row else None

    def rows(self, table: str) -> list[tuple[Any, ...]]:
        """Returns the rows of one of the tables that slow teachers add, oldest first, or none if it is not there."""
        with self.reading() as database:
            present = database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [table]).fetchone()
            return database.execute(f"SELECT * FROM {table} ORDER BY rowid").fetchall() if present else []

    def __len__(self) -> int:
        with self.reading() as database:
            return database.execute("SELECT count(*) FROM comparisons").fetchone()[0]

    def __iter__(self) -> Iterator[Comparison]:
        """Yields the comparisons, oldest first. It reads few at a time, so that a running job is never locked out."""
        number = 0
        while True:
            with self.reading() as database:
                rows = database.execute(
                    f"SELECT number, p_first, id, {SIDES} FROM comparisons WHERE number > ? ORDER BY number LIMIT 64",
                    [number],
                ).fetchall()
            if not rows:
                return
            if rows[-1][0] <= number:
                raise UsageError(f"{self.path} is damaged after comparison {number}.")
            number = rows[-1][0]
            for _, p_first, *query in rows:
                yield Comparison(query_from(*query), p_first)

    def _connect(self) -> "closing[sqlite3.Connection]":
        # Writable even for reading, which lets SQLite roll back what a killed run left half done.
        return closing(sqlite3.connect(f"{self.path.resolve().as_uri()}?mode=rw", timeout=60, uri=True))

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """Yields a connection whose changes form one transaction."""
        try:
            with self._connect() as database, database:
                yield database
        except sqlite3.OperationalError as error:
            raise TrainingError(f"Cannot store labels in {self.path}: {error}.") from error

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._connect() as database:
                yield database
        except (sqlite3.DatabaseError, json.JSONDecodeError, KeyError, TypeError) as error:
            raise UsageError(f"{self.path} is cut off, damaged or not a label archive ({error}).") from error


def _real(p_first: float | None) -> float | None:
    """Converts a label to a Python float, since SQLite would store a NumPy scalar as a blob."""
    return None if p_first is None else float(p_first)


def row_of(query: Query) -> list[Any]:
    """Returns the values of `SIDES`."""
    return [value for x in (query.first, query.second) for value in (x.steps, x.public, x.privileged)]


def query_from(query_id: str, *sides: Any) -> Query:
    return Query(Fragment(*sides[:3]), Fragment(*sides[3:]), query_id)
