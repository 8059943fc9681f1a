"""The kinds of answer. Each file says what a teacher is asked, and how likely an answer is given the returns."""

from prefrl.feedback.kinds.kind import Kind
from prefrl.feedback.kinds.pairs import Pairs
from prefrl.feedback.kinds.ranking import Ranking
from prefrl.feedback.kinds.rating import Rating
from prefrl.feedback.kinds.strength import Strength

__all__ = ["Kind", "Pairs", "Ranking", "Rating", "Strength", "known_kinds"]


def known_kinds(asked: Kind) -> dict[str, Kind]:
    """Returns, by name, the kinds that a run can learn from: ours, and the one that it asks for."""
    return {kind.name: kind for kind in (Pairs(), Strength(), Ranking(), Rating(), asked)}
