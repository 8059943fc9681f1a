"""What a model teacher adds to the archive: each of its replies, word for word, and what it cost."""

from dataclasses import astuple, dataclass

from prefrl.feedback.archive import Archive

_TABLES = ("replies", "follow_ups")


@dataclass(frozen=True)
class Reply:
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
        insert = f"INSERT OR REPLACE INTO {_TABLES[reply.follow_up]} VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
        with self._archive.writing() as database:
            database.execute(insert, astuple(reply)[:-1])

    def find(self, query_id: str, first_on_left: bool, repeat: bool, follow_up: bool) -> Reply | None:
        """Returns the reply to this very question, if it has been paid for already."""
        select = f"SELECT *, {follow_up:d} FROM {_TABLES[follow_up]} WHERE id = ? AND first_on_left = ? AND repeat = ?"
        with self._archive.reading() as database:
            row = database.execute(select, (query_id, first_on_left, repeat)).fetchone()
        return Reply(*row) if row else None


def read_replies(archive: Archive) -> list[Reply]:
    """Returns the replies, oldest first, each followed by its follow-up. There are none unless a model taught."""
    first, later = ([Reply(*row) for row in archive.rows(x, f"*, {x == 'follow_ups':d}", "rowid")] for x in _TABLES)
    follow_ups = {(x.id, x.first_on_left, x.repeat): x for x in later}
    return [reply for x in first for reply in (x, follow_ups.get((x.id, x.first_on_left, x.repeat))) if reply]


def reply_totals(replies: list[Reply]) -> dict[str, int]:
    return {
        "replies": len(replies),
        "unreadable_replies": sum(not x.readable for x in replies),
        "prompt_tokens": sum(x.prompt_tokens for x in replies),
        "completion_tokens": sum(x.completion_tokens for x in replies),
    }
