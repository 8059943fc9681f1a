"""Notices a reward model that learns nothing from its labels, and a teacher who is often wrong."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from prefrl.formats.state import Stateful
from prefrl.loop import Round
from prefrl.runs.metrics import Meter

logger = logging.getLogger(__name__)

_ENOUGH = 50
"""No verdict is given on fewer answers than this."""
_HIGH_ERROR = 0.25


def diagnosis(accuracy: float | None, answers: int, teacher_error: float | None, hard: bool = False) -> str | None:
    """Returns a warning, if one is due after `accuracy` on so many answers that the model had not seen.

    `hard` says that the pairs were chosen for being hard to foresee, so that a sound model is near chance too.
    """
    if accuracy is None or answers < _ENOUGH:
        return None
    # The model must beat chance by one standard error at first, and by two once there are enough answers for that.
    if accuracy < 0.5 + (-1 if hard else min(answers / _ENOUGH, 2)) * 0.5 / math.sqrt(answers):
        return (
            f"The reward model seems no better than chance: it foresaw {accuracy:.0%} of {answers} new answers. Check "
            "that the observations show what the teacher judges, and that the teacher is consistent. Then try more "
            "labels, another fragment_length, or reward=transformer if the reward depends on history."
        )
    if teacher_error is not None and teacher_error > _HIGH_ERROR:
        return (
            f"The teacher seems to be wrong in about {teacher_error:.0%} of its answers. Clarify the instructions, let "
            "it skip or tie the pairs that are hard to judge, or raise labels."
        )
    return None


@dataclass
class FailureAlarm(Stateful):
    """Warns once in a run."""

    _STATE = ("raised_at",)

    meter: Meter
    hard_pairs: bool = False
    raised_at: int | None = None

    def check(self, latest: Round, metrics: Mapping[str, Any]) -> None:
        hits, answers = self.meter.foreseen
        warning = diagnosis(hits / max(answers, 1), answers, metrics.get("teacher_error_estimate"), self.hard_pairs)
        if warning and self.raised_at is None:
            self.raised_at = latest.steps
            logger.warning("%s", warning)

    def summary(self) -> dict[str, Any]:
        return {"reward_failing_at": self.raised_at}
