"""The kinds of answer. Each file says what a teacher is asked, and how likely an answer is given the returns."""

import inspect
from typing import Any

from prefrl.config.fields import Part
from prefrl.core import PLACES
from prefrl.errors import UsageError
from prefrl.feedback.kinds.kind import Kind
from prefrl.feedback.kinds.pairs import Pairs
from prefrl.feedback.kinds.ranking import Ranking
from prefrl.feedback.kinds.rating import Rating
from prefrl.feedback.kinds.strength import Strength
from prefrl.targets import instantiate, plain

__all__ = ["Kind", "Pairs", "Ranking", "Rating", "Strength", "build_kind", "known_kinds"]


def known_kinds(asked: Kind) -> dict[str, Kind]:
    """Returns, by name, the kinds that a run can learn from: ours, and the one that it asks for."""
    return {kind.name: kind for kind in (Pairs(), Strength(), Ranking(), Rating(), asked)}


def build_kind(settings: Part, given: Any = None) -> Kind:
    """Builds the kind of answer that the settings name, or takes the one that was given in Python."""
    kind = instantiate(settings, "feedback") if given is None else given() if inspect.isclass(given) else given
    if not isinstance(kind, Kind):
        raise UsageError(f"feedback must be a subclass of prefrl.Kind, unlike {plain(kind)}.")
    if type(kind).loss is Kind.loss and kind.name != "pairs":
        raise UsageError(f"{plain(kind)} cannot serve as 'feedback': it has no loss.")
    if kind.clips not in range(2 - kind.absolute, len(PLACES) + 1) or (kind.keep and kind.clips != 2):
        raise UsageError(
            f"feedback.clips is {kind.clips!r:.40}, but a query has from 2 to {len(PLACES)} clips. It may have 1 if "
            "its kind is `absolute`, and must have 2 with feedback.keep."
        )
    return kind
