"""Every comparison of a run, in SQLite. Eviction from the dataset never touches it."""

import json
import sqlite3
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal

from prefrl.core import Comparison, Marks, Query
from prefrl.errors import TrainingError, UsageError
from prefrl.feedback import schema
from prefrl.formats.signature import Signature
from prefrl.formats.storage import check_format, replacing, require_locks

ARCHIVE_FILE = "labels.sqlite"
Origin = Literal["teacher", "labels_from", "demos", "volunteered", "earlier", "overruled"]
DIRECT: tuple[Origin, ...] = ("teacher", "labels_from", "demos", "volunteered")
"""The origins of the answers that a run, or a stage, has been given itself."""
EARLIER: tuple[Origin, ...] = ("earlier", "overruled")
"""The origins of the answers that a stage has from those before it. Overruled ones are kept, and no longer count."""


class Archive:
    """The file of labels. It holds no connection between calls, and avoids WAL, which fails on network disks."""

    def __init__(self, path: Path) -> None:
        self.path, self._is_old = path, False
        require_locks(path.parent)
        with self.reading() as database:
            # SQLite would read the missing end of a page as zeros.
            pages, size = (database.execute(f"PRAGMA page_{name}").fetchone()[0] for name in ("count", "size"))
            if path.stat().st_size < pages * size:
                raise sqlite3.DatabaseError("its last page is incomplete")
            header = json.loads((database.execute("SELECT json FROM header").fetchone() or ["null"])[0])
            check_format(path, header, "archive", schema.VERSION)
            self._is_old = header["version"] < schema.VERSION
            self.signature = Signature.from_json(header["signature"])

    @staticmethod
    def create(path: Path, signature: Signature) -> "Archive":
        header = {"format": "prefrl-archive", "version": schema.VERSION, "signature": signature.to_json()}
        with replacing(path) as partial, closing(sqlite3.connect(partial)) as database, database:
            schema.create(database)
            database.execute("INSERT INTO header VALUES (?)", [json.dumps(header)])
        return Archive(path)

    def record(self, comparisons: Iterable[Comparison], origin: Origin = "teacher") -> None:
        """Stores the comparisons in one transaction. They are on disk when this returns."""
        with self.writing() as database:
            for c in comparisons:
                row = c.query.id, *schema.to_cells(c.marks), c.kind, "\n".join(c.authors), origin, time.time()
                database.execute("INSERT INTO comparisons VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", row)
                schema.put_query(database, c.query)

    def overrule(self, ids: Collection[str]) -> None:
        """Marks these earlier answers, and no others, as overruled."""
        with self.writing() as database:
            database.execute("UPDATE comparisons SET origin = 'earlier' WHERE origin = 'overruled'")
            database.executemany("UPDATE comparisons SET origin = 'overruled' WHERE id = ?", [(x,) for x in ids])

    def ids(self, origin: Origin | None = None) -> set[str]:
        select = "SELECT id FROM comparisons WHERE origin = coalesce(?, origin)"
        with self.reading() as database:
            return {row[0] for row in database.execute(select, [origin])}

    def labels(self) -> dict[str, Marks | None]:
        """Returns each comparison's marks by id, without reading its fragments."""
        return {
            query_id: schema.from_cells(*cells) for query_id, *cells in self.rows("comparisons", "id, p_first, marks")
        }

    def query(self, query_id: str) -> Query | None:
        with self.reading() as database:
            known = database.execute("SELECT 1 FROM comparisons WHERE id = ?", [query_id]).fetchone()
            return schema.get_query(database, query_id) if known else None

    def sizes(self) -> dict[str, int]:
        """Returns the number of fragments of each query by id, open ones too."""
        with self.reading() as database:
            return dict(database.execute("SELECT id, count(*) FROM fragments GROUP BY id"))

    def rows(self, table: str, columns: str = "*", order: str = "number") -> list[tuple[Any, ...]]:
        with self.reading() as database:
            return database.execute(f"SELECT {columns} FROM {table} ORDER BY {order}").fetchall()

    def __len__(self) -> int:
        with self.reading() as database:
            return database.execute("SELECT count(*) FROM comparisons WHERE origin != 'overruled'").fetchone()[0]

    def __iter__(self) -> Iterator[Comparison]:
        """Yields the comparisons that count, oldest first."""
        return self.read((*DIRECT, "earlier"))

    def read(self, origins: Collection[Origin]) -> Iterator[Comparison]:
        """Yields the comparisons of these origins. It reads few at a time, so a running job is never locked out."""
        number, columns = 0, "number, id, p_first, marks, kind, authors"
        chosen = f"origin IN ({', '.join('?' * len(origins))})"
        while True:
            with self.reading() as database:
                select = f"SELECT {columns} FROM comparisons WHERE number > ? AND {chosen} ORDER BY number LIMIT 64"
                rows = database.execute(select, [number, *origins]).fetchall()
                comparisons = [
                    Comparison(schema.get_query(database, query_id), schema.from_cells(*cells), kind, who.splitlines())
                    for _, query_id, *cells, kind, who in rows
                ]
            if not rows:
                return
            if rows[-1][0] <= number:
                raise UsageError(f"{self.path} is damaged after comparison {number}.")
            number = rows[-1][0]
            yield from comparisons

    def _connect(self) -> "closing[sqlite3.Connection]":
        # Writable even for reading, which lets SQLite roll back what a killed run left half done.
        return closing(sqlite3.connect(f"{self.path.resolve().as_uri()}?mode=rw", timeout=60, uri=True))

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """Yields a connection whose changes form one transaction."""
        try:
            with self._connect() as database, database:
                database.execute("BEGIN IMMEDIATE")
                if self._is_old:
                    schema.present(database, lasting=True)
                yield database
        except sqlite3.OperationalError as error:
            raise TrainingError(f"Cannot store labels in {self.path}: {error}.") from error

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._connect() as database:
                database.execute("BEGIN")
                if self._is_old:
                    schema.present(database, lasting=False)
                yield database
        except (sqlite3.DatabaseError, json.JSONDecodeError, AttributeError, KeyError, TypeError) as error:
            raise UsageError(f"{self.path} is cut off, damaged or not a label archive ({error}).") from error
