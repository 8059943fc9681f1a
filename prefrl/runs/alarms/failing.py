"""Notices labels that teach the reward model nothing: wrong or unlearnable answers, and those evicted unused."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from prefrl.feedback.contradiction import Corrected
from prefrl.feedback.dataset import Dataset
from prefrl.formats.state import Stateful
from prefrl.loop import Progress, Round
from prefrl.runs.metrics import Meter

logger = logging.getLogger(__name__)

_ENOUGH = 50
"""No verdict is given on fewer answers than this."""
_USEFUL = 0.66
"""The accuracy on new pairs from which a reward model counts as useful."""
_HIGH_ERROR = 0.25
"""The estimated share of wrong answers above which the teacher is warned of."""


def diagnosis(accuracy: float | None, answers: int, teacher_error: float | None, hard: bool = False) -> str | None:
    """Returns a warning if one is due. `accuracy` was measured on `answers` answers that the model had not seen.

    `hard` says that the pairs were chosen for being hard to foresee, so that a sound model is near chance too.
    """
    if accuracy is None or answers < _ENOUGH:
        return None
    # A model that starts slowly often ends well. It must be clearly short of useful, as well as close to chance.
    error = 0.5 / math.sqrt(answers)
    if accuracy < (0.5 - error if hard else min(_USEFUL - 2 * error, 0.5 + 2 * error)):
        return (
            f"The reward model seems no better than chance: it foresaw {accuracy:.0%} of {answers} new pairs. Check "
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
    """Warns, once in a run, if the labels or the reward model are of little use."""

    _STATE = ("raised_at",)

    meter: Meter
    dataset: Dataset
    hard_pairs: bool = False
    raised_at: int | None = None

    def check(self, latest: Round, metrics: Mapping[str, Any]) -> None:
        hits, answers = self.meter.foreseen
        warning = diagnosis(hits / max(answers, 1), answers, metrics.get("teacher_error_estimate"), self.hard_pairs)
        # A reward that was fitted to a taste which the teacher has since corrected is bound to foresee little.
        is_corrected = warning and isinstance(self.dataset, Corrected) and self.dataset.verdict().overruled
        if warning and self.raised_at is None and not is_corrected:
            self.raised_at = latest.steps
            logger.warning("%s", warning)

    def summary(self) -> dict[str, Any]:
        return {"reward_failing_at": self.raised_at}


@dataclass
class EvictionAlarm:
    """Notices comparisons that leave the dataset before the reward model has been fitted to them."""

    dataset: Dataset
    progress: Progress
    warned: bool = False

    def check(self, latest: Round, metrics: Mapping[str, Any]) -> None:
        dataset, new = self.dataset, self.dataset.added - self.progress.fitted
        if dataset.evicted > self.progress.fitted and not self.warned:
            self.warned = True
            key = "max_pairs" if len(dataset) == dataset.max_pairs else "max_bytes"
            logger.warning(
                "%d comparisons arrived at once, but dataset.%s=%d holds only %d, so the others are never trained on. "
                "They stay in the archive. Raise dataset.%s, or spread the labels with a lower schedule.initial.",
                *(new, key, getattr(dataset, key), len(dataset), key),
            )

    def summary(self) -> dict[str, Any]:
        return {}
