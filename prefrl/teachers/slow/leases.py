"""Who has been handed which query, and whether it is on their screen."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

_POLL_SECONDS = 10
"""The seconds of silence after which a page counts as unwatched. An open page reports once a second."""


@dataclass(frozen=True)
class _Lease:
    author: str
    until: float
    watched_until: float
    shown_at: float | None


class Leases:
    """The leases by the key of their query. The caller holds the lock."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._leases = seconds, dict[str, _Lease]()

    def __contains__(self, key: str) -> bool:
        return key in self._leases

    def __iter__(self) -> Iterator[str]:
        return iter(self._leases)

    def of(self, author: str) -> list[str]:
        """Returns an author's queries. The one that was last on their screen is first, so a reload shows it again."""
        keys = (key for key, lease in self._leases.items() if lease.author == author)
        return sorted(keys, key=lambda key: -self._leases[key].watched_until)

    def grant(self, key: str, author: str, seen: bool, polled: bool) -> None:
        """Begins or renews a lease. `polled` says that its holder is a page, and so will soon be heard from again."""
        now, before = time.monotonic(), self._leases.get(key)
        if seen:
            watched_until = now + (min(self._seconds, _POLL_SECONDS) if polled else self._seconds)
        else:  # It may be on show in another tab of theirs.
            watched_until = before.watched_until if before and before.author == author else 0
        shown_at = before.shown_at if before and before.author == author and before.watched_until > now else None
        self._leases[key] = _Lease(author, now + self._seconds, watched_until, shown_at or (now if seen else None))

    def seconds_shown(self, key: str, author: str) -> float | None:
        """Returns how long a query has been on its author's screen without a break, if it is there."""
        lease = self._leases.get(key)
        return time.monotonic() - lease.shown_at if lease and lease.author == author and lease.shown_at else None

    def move_on(self, key: str, author: str) -> None:
        """Ends the lease of an answered query. The one that the author's page has loaded ahead is now on show."""
        self.release(key)
        for ahead in [x for x in self.unwatched() if self._leases[x].author == author][:1]:
            self.grant(ahead, author, seen=True, polled=True)

    def release(self, key: str) -> None:
        self._leases.pop(key, None)

    def expire(self) -> None:
        now = time.monotonic()
        self._leases = {key: lease for key, lease in self._leases.items() if lease.until > now}

    def watched(self) -> list[str]:
        return [key for key, lease in self._leases.items() if lease.watched_until > time.monotonic()]

    def unwatched(self) -> list[str]:
        return [key for key, lease in self._leases.items() if lease.watched_until <= time.monotonic()]
