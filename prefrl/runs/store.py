"""A run's comparisons: the dataset, and the archive from which a resumed run rebuilds it."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from prefrl.core import Comparison
from prefrl.errors import UsageError
from prefrl.feedback.archive import ARCHIVE_FILE, DIRECT, EARLIER, Archive
from prefrl.feedback.contradiction import Corrected
from prefrl.feedback.kinds import known_kinds
from prefrl.feedback.sources import check_comparison
from prefrl.loop import Progress
from prefrl.runs.parts import Labelling
from prefrl.teachers.roles import SlowTeacher


def has_imported(directory: Path) -> bool:
    """Returns whether a resumed run has its own copy of the labels that it was given, whose source may be gone."""
    return (directory / ARCHIVE_FILE).exists() and bool(Archive(directory / ARCHIVE_FILE).ids("labels_from"))


def _signed(imported: Iterable[Comparison]) -> Iterator[Comparison]:
    """Gives ratings without an author one, since their scale need not be that of the run's own teacher."""
    author = ""
    for answer in imported:
        if len(answer.query.fragments) == 1 and not answer.authors:
            author = author or f"imported-{zlib.crc32(answer.query.first.public):08x}"
            answer = replace(answer, authors=(author,))
        yield answer


class Store:
    """Opens or creates the archive, and fills the dataset from it as far as `progress` has come."""

    def __init__(
        self, directory: Path, labelling: Labelling, progress: Progress, repeatable: int, earlier: Iterable[Comparison]
    ) -> None:
        """`repeatable` is the number of labels that the run will ask of a simulated teacher.

        `earlier` are the answers that a stage starts with. They are read only until its archive has them.
        """
        path, self._signature, self._dataset = directory / ARCHIVE_FILE, labelling.signature, labelling.dataset
        self._kinds = known_kinds(labelling.kind)
        exists, undoable = path.exists(), isinstance(labelling.teacher, SlowTeacher)
        stored = len(Archive(path).ids("teacher")) if exists else 0
        if (stored < progress.labels and not undoable) or (not exists and (progress.labels or progress.fitted)):
            raise UsageError(
                f"{path} {f'holds only {stored} labels' if exists else 'is missing'}, but the run has been given "
                f"{max(progress.labels, progress.fitted)}. Put that file back, or choose a new run_dir."
            )
        self.archive = Archive(path) if exists else Archive.create(path, self._signature)
        self._signature.require(self.archive.signature, path)
        if isinstance(self._dataset, Corrected):
            if not len(self.archive):
                self.archive.record(earlier, "earlier")
            self._dataset.inherit(self.archive.read(EARLIER))
        if labelling.imported is not None and not has_imported(directory):
            self.archive.record(_signed(labelling.imported), "labels_from")
        self.imported = len(self.archive.ids("labels_from"))
        comparisons, behind = self.archive.read(DIRECT), sum(len(self.archive.ids(origin)) for origin in DIRECT)
        if stored <= repeatable and behind == stored + self.imported and not progress.pending:
            behind = self.imported + progress.labels
        self._dataset.extend(islice(comparisons, behind))
        self.ahead = {comparison.query.id: comparison for comparison in comparisons}
        """The labels from after the checkpoint, which enter the dataset once the run has reached them again."""

    def add_demos(self, comparisons: Sequence[Comparison]) -> None:
        self.archive.record(comparisons, "demos")
        self._dataset.extend(comparisons)

    def add_volunteered(self, comparisons: Sequence[Comparison]) -> None:
        """Keeps comparisons that the teacher built itself. They do not count towards `labels`."""
        for comparison in comparisons:
            try:
                check_comparison(self._signature, comparison, self._kinds)
            except UsageError as error:
                raise UsageError(f"The teacher built a comparison that does not fit this task. {error}") from None
        self.archive.record(comparisons, "volunteered")
        self._dataset.extend(comparisons)

    def catch_up(self, progress: Progress, rng: np.random.Generator) -> None:
        """Counts the other labels that were answered after the last checkpoint."""
        answered = self.archive.ids("teacher") - self.ahead.keys()
        if len(answered) != progress.labels:
            # The play since is about to be repeated. The same stream would ask the same questions.
            rng.bit_generator.state = rng.bit_generator.jumped(len(answered)).state  # type: ignore[attr-defined]
            progress.labels = len(answered)
        for query_id in answered & progress.pending.keys():
            del progress.pending[query_id]
