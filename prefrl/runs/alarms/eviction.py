"""Notices comparisons that leave the dataset before the reward model has been fitted to them."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from prefrl.feedback.dataset import Dataset
from prefrl.loop import Progress, Round

logger = logging.getLogger(__name__)


@dataclass
class EvictionAlarm:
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
