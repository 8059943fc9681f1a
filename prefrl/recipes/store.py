"""A run's comparisons: the dataset, and the archive from which a resumed run rebuilds it."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from prefrl.config.sections import TrainSettings
from prefrl.core import Candidates, Comparison
from prefrl.data.archive import ARCHIVE_FILE, Archive
from prefrl.data.dataset import Dataset
from prefrl.data.sources import check_pair, checked
from prefrl.errors import UsageError
from prefrl.loop import Progress
from prefrl.queries.demos import WithDemos
from prefrl.recipes.setup import TaskSetup


class Store:
    """It checks the stored labels that the run is given at once, and writes nothing before `open`."""

    def __init__(self, settings: TrainSettings, directory: Path, setup: TaskSetup) -> None:
        self._path, self._signature = directory / ARCHIVE_FILE, setup.signature
        self.dataset = Dataset(settings.dataset.max_pairs, settings.dataset.max_bytes)
        self.ahead: dict[str, Comparison] = {}
        """The labels from after the checkpoint, which enter the dataset once the run has reached them again."""
        # A resumed run has its own copy, so the source may be gone by now.
        self.imported = len(Archive(self._path).ids("labels_from")) if self._path.exists() else 0
        self._source = None if self.imported else setup.stored_labels()
        if self._source is not None:
            self._signature.require(self._source.signature, self._source.path)
            trial = Dataset(1, settings.dataset.max_bytes)
            for comparison in checked(self._source):
                trial.extend([comparison])
                self.imported += 1

    def open(self, progress: Progress, undoable: bool, repeatable: int) -> None:
        """Refuses an archive that lacks labels which the checkpoint counts, unless answers can be taken back.

        `repeatable` is the number of labels that the run will ask of a simulated teacher.
        """
        exists = self._path.exists()
        stored = len(Archive(self._path).ids("teacher")) if exists else 0
        if (stored < progress.labels and not undoable) or (not exists and (progress.labels or progress.fitted)):
            raise UsageError(
                f"{self._path} {f'holds only {stored} labels' if exists else 'is missing'}, but the run has been given "
                f"{max(progress.labels, progress.fitted)}. Put that file back, or choose a new run_dir."
            )
        self.archive = Archive(self._path) if exists else Archive.create(self._path, self._signature)
        self._signature.require(self.archive.signature, self._path)
        if self._source is not None and not self.archive.ids("labels_from"):
            self.archive.record(self._source, "labels_from")
        comparisons, behind = iter(self.archive), len(self.archive)
        if stored <= repeatable and behind == stored + self.imported and not progress.pending:
            behind = self.imported + progress.labels
        self.dataset.extend(islice(comparisons, behind))
        self.ahead.update((comparison.query.id, comparison) for comparison in comparisons)

    def add_demos(self, comparisons: Sequence[Comparison]) -> None:
        self.archive.record(comparisons, "demos")
        self.dataset.extend(comparisons)

    def add_volunteered(self, comparisons: Sequence[Comparison]) -> None:
        """Keeps comparisons that the teacher built itself. They do not count towards `labels`."""
        for comparison in comparisons:
            try:
                check_pair(self._signature, comparison)
            except UsageError as error:
                raise UsageError(f"The teacher built a comparison that does not fit this task. {error}") from None
        self.archive.record(comparisons, "volunteered")
        self.dataset.extend(comparisons)

    def catch_up(self, progress: Progress, candidates: Candidates, rng: np.random.Generator) -> None:
        """Counts the other labels that were answered after the last checkpoint."""
        answered = self.archive.ids("teacher") - self.ahead.keys()
        if len(answered) != progress.labels:
            # The play since is about to be repeated. The same stream would ask the same questions.
            rng.bit_generator.state = rng.bit_generator.jumped(len(answered)).state  # type: ignore[attr-defined]
            progress.labels = len(answered)
        for query_id in answered & progress.pending.keys():
            del progress.pending[query_id]
        if isinstance(candidates, WithDemos):
            candidates.preferred -= len(self.archive.ids("demos"))
