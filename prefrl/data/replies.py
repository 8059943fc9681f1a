"""What a model teacher adds to the archive: each of its replies, word for word, and what it cost."""

from dataclasses import astuple, dataclass

from prefrl.data.archive import Archive

_SCHEMA = """
CREATE TABLE IF NOT EXISTS replies (
    id TEXT NOT NULL,
    first_on_left INTEGER NOT NULL,
    repeat INTEGER NOT NULL,
    model TEXT NOT NULL,
    text TEXT NOT NULL,
    readable INTEGER NOT NULL,
    prompt_tokens INTEGER NOT NULL,
    completion_tokens INTEGER NOT NULL,
    PRIMARY KEY (id, first_on_left, repeat)
)
"""


@dataclass(frozen=True, kw_only=True)
class Reply:
    id: str
    first_on_left: bool
    repeat: bool
    model: str
    text: str
    readable: bool
    prompt_tokens: int
    completion_tokens: int


class ReplyBook:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        with archive.writing() as database:
            database.execute(_SCHEMA)

    def add(self, reply: Reply) -> None:
        with self._archive.writing() as database:
            database.execute("INSERT INTO replies VALUES (?, ?, ?, ?, ?, ?, ?, ?)", astuple(reply))

    def find(self, query_id: str, first_on_left: bool, repeat: bool) -> str | None:
        """Returns the text of the reply to this very question, if it has been paid for already."""
        select = "SELECT text FROM replies WHERE id = ? AND first_on_left = ? AND repeat = ?"
        with self._archive.reading() as database:
            return (database.execute(select, (query_id, first_on_left, repeat)).fetchone() or [None])[0]

    def totals(self) -> dict[str, int]:
        select = "SELECT count(*), total(NOT readable), total(prompt_tokens), total(completion_tokens) FROM replies"
        with self._archive.reading() as database:
            row = database.execute(select).fetchone()
        names = ("replies", "unreadable_replies", "prompt_tokens", "completion_tokens")
        return dict(zip(names, map(int, row), strict=True))
