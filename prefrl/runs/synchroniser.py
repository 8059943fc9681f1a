"""Keeps a run in step with a teacher who takes their time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from prefrl.core import Query
from prefrl.feedback.dataset import Dataset
from prefrl.loop import Budget, Progress
from prefrl.runs.directory import read_summary
from prefrl.runs.signals import Signals


@dataclass(kw_only=True)
class Synchroniser:
    """Keeps the loop's counts in step with answers that change, and training at most `lead` ahead of the labels."""

    directory: Path
    dataset: Dataset
    progress: Progress
    budget: Budget
    lead: float | None
    signals: Signals
    say: Callable[[str], None]
    ended: bool = field(default=False, init=False)
    """Whether the run has left its loop, which a callback can make it do before the steps are played."""
    _saved: Mapping[str, Any] | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.labels = self.budget.labels

    def catch_up(self, open_queries: Sequence[Query]) -> None:
        """Counts each label that differs from the last checkpoint's as new, so that the reward is fitted to it."""
        dataset, progress = self.dataset, self.progress
        progress.pending.clear()
        progress.pending.update((query.id, query) for query in open_queries)
        if self._saved is None:
            return
        known = self._saved["labels"]
        news = [c for c in dataset if known.get(c.query.id) != c.marks]
        for revised in [c for c in news if c.query.id in known]:
            dataset.remove(revised.query.id)
            dataset.extend([revised])
        dataset.added = self._saved["added"] + max(len(news), len(dataset) < len(known))

    def reopen(self, query: Query) -> None:
        progress = self.progress
        if query.id not in progress.pending:
            progress.pending[query.id] = query
            progress.labels -= 1
            progress.fitted = max(progress.fitted - 1, 0)  # The next round fits the reward without it.
            self.dataset.remove(query.id)

    def withdraw(self, query_id: str) -> None:
        self.progress.pending.pop(query_id, None)

    def is_over(self) -> bool:
        return self.ended or self.progress.steps >= self.budget.steps

    def must_wait(self) -> bool:
        progress, budget = self.progress, self.budget
        if self.lead is None or self.signals or not progress.pending:
            return False
        return progress.labels < budget.labels_due(progress.steps - round(self.lead * budget.steps))

    def has_finished(self) -> bool:
        return read_summary(self.directory) is not None

    def state_dict(self) -> dict[str, Any]:
        return {"added": self.dataset.added, "labels": {c.query.id: c.marks for c in self.dataset}}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._saved = state
