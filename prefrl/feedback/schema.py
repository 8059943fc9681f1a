"""The tables of an archive, which `docs/formats.md` explains."""

import json
import sqlite3
from typing import Any

from prefrl.core import Fragment, Marks, Query, is_share
from prefrl.formats.migration import archive_from_2

VERSION = 3
_OPINIONS = """number INTEGER PRIMARY KEY, id TEXT NOT NULL, author TEXT NOT NULL, p_first REAL, marks TEXT,
    first_on_left INTEGER NOT NULL, answered_at REAL NOT NULL, seconds REAL, UNIQUE (id, author)"""
_REPLIES = """id TEXT NOT NULL, first_on_left INTEGER NOT NULL, repeat INTEGER NOT NULL, model TEXT NOT NULL,
    text TEXT NOT NULL, readable INTEGER NOT NULL, prompt_tokens INTEGER NOT NULL, completion_tokens INTEGER NOT NULL,
    PRIMARY KEY (id, first_on_left, repeat)"""
_TABLES = {
    "header": "json TEXT NOT NULL",
    "fragments": """id TEXT NOT NULL, place INTEGER NOT NULL, steps INTEGER NOT NULL, public BLOB NOT NULL,
        privileged BLOB, PRIMARY KEY (id, place)""",
    "comparisons": """number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, p_first REAL, marks TEXT, kind TEXT NOT NULL,
        authors TEXT NOT NULL, origin TEXT NOT NULL, stored_at REAL NOT NULL""",
    "open_queries": "number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE",
    "answers": _OPINIONS,
    "repeats": _OPINIONS,
    "people": "author TEXT PRIMARY KEY, name TEXT NOT NULL",
    "replies": _REPLIES,
    "follow_ups": _REPLIES,
}


def create(database: sqlite3.Connection) -> None:
    for name, columns in _TABLES.items():
        database.execute(f"CREATE TABLE IF NOT EXISTS {name} ({columns})")


def present(database: sqlite3.Connection, lasting: bool) -> None:
    """Gives an older archive today's tables, within a transaction. Unless they are `lasting`, the file is untouched."""
    if json.loads(database.execute("SELECT json FROM header").fetchone()[0])["version"] == VERSION:
        return
    tables = {row[0] for row in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
    selects = archive_from_2(tables)
    for name in _TABLES.keys() - tables - selects.keys():
        database.execute(f"CREATE {'' if lasting else 'TEMP'} TABLE {name} ({_TABLES[name]})")
    for name, select in selects.items():
        if lasting:
            database.execute(f"CREATE TABLE new_{name} ({_TABLES[name]})")
            database.execute(f"INSERT INTO new_{name} {select}")
        else:
            database.execute(f"CREATE TEMP VIEW {name} AS {select}")
    if lasting:
        for name in selects:
            database.execute(f"DROP TABLE IF EXISTS {name}")
            database.execute(f"ALTER TABLE new_{name} RENAME TO {name}")
        database.execute("UPDATE header SET json = json_set(json, '$.version', ?)", [VERSION])


def put_query(database: sqlite3.Connection, query: Query) -> None:
    rows = [(query.id, place, x.steps, x.public, x.privileged) for place, x in enumerate(query.fragments)]
    database.executemany("INSERT INTO fragments VALUES (?, ?, ?, ?, ?)", rows)


def get_query(database: sqlite3.Connection, query_id: str) -> Query:
    select = "SELECT steps, public, privileged FROM fragments WHERE id = ? ORDER BY place"
    if not (rows := database.execute(select, [query_id]).fetchall()):
        raise sqlite3.DatabaseError(f"the query {query_id} has no fragments")
    return Query.of((Fragment(*row) for row in rows), query_id)


def to_cells(marks: Marks | None) -> tuple[float | None, str | None]:
    """Returns `p_first` and `marks`, of which at most one is set."""
    return (None, None) if marks is None else (marks[0], None) if is_share(marks) else (None, json.dumps(marks))


def from_cells(p_first: Any, marks: str | None) -> Marks | None:
    return tuple(json.loads(marks)) if marks else None if p_first is None else (p_first, 1 - p_first)
