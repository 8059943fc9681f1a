"""The alarms, each of which watches the rounds for one sign that a run is failing."""

from collections.abc import Mapping
from typing import Any, Protocol

from prefrl.loop import Round


class Alarm(Protocol):
    def check(self, latest: Round, metrics: Mapping[str, Any]) -> None: ...

    def summary(self) -> dict[str, Any]:
        """Returns the entries that it adds to the run's summary."""
