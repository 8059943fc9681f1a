"""A run's comparisons: the dataset and the archive, from which a resumed run rebuilds it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from prefrl.core import Candidates, Comparison
from prefrl.data.archive import ARCHIVE_FILE, Archive
from prefrl.data.dataset import Dataset
from prefrl.data.sources import checked
from prefrl.loop import Progress
from prefrl.queries.demos import WithDemos
from prefrl.signature import Signature
from prefrl.targets import Config
from prefrl.text.sources import open_labels


class Store:
    """It checks `labels_from` at once, and writes nothing before `open`."""

    def __init__(self, config: Config, directory: Path, signature: Signature) -> None:
        self._path, self._signature, self._limits = directory / ARCHIVE_FILE, signature, config["dataset"]
        self.dataset = Dataset(**self._limits)
        # A resumed run has its own copy, so the source may be gone by now.
        self.imported = len(Archive(self._path).ids("labels_from")) if self._path.exists() else 0
        wanted = config["labels_from"] and not self.imported
        self._source = open_labels(config["labels_from"], config["env"].get("model")) if wanted else None
        if self._source is not None:
            signature.require(self._source.signature, self._source.path)
            trial = Dataset(1, self._limits["max_bytes"])
            for comparison in checked(self._source):
                trial.extend([comparison])
                self.imported += 1

    def open(self) -> Archive:
        self._archive = Archive(self._path) if self._path.exists() else Archive.create(self._path, self._signature)
        self._signature.require(self._archive.signature, self._path)
        if self._source is not None and not self._archive.ids("labels_from"):
            self._archive.record(self._source, "labels_from")
        self.dataset.extend(self._archive)
        return self._archive

    def add_demos(self, comparisons: Sequence[Comparison]) -> None:
        self._archive.record(comparisons, "demos")
        self.dataset.extend(comparisons)

    def catch_up(self, progress: Progress, candidates: Candidates, rng: np.random.Generator) -> None:
        """Counts the labels that were answered after the last checkpoint."""
        answered = self._archive.ids("teacher")
        if len(answered) != progress.labels:
            # The play since is about to be repeated. The same stream would ask the same questions.
            rng.bit_generator.state = rng.bit_generator.jumped(len(answered)).state  # type: ignore[attr-defined]
            progress.labels = len(answered)
        for query_id in answered & progress.pending.keys():
            del progress.pending[query_id]
        if isinstance(candidates, WithDemos):
            candidates.preferred -= len(self._archive.ids("demos"))
