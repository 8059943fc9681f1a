"""Stops a run whose model gives no verdicts, or gives them without regard to what it is shown."""

import logging
import threading
from collections import Counter, deque
from collections.abc import Iterable

from prefrl.errors import TrainingError, UsageError

logger = logging.getLogger(__name__)

_RECENT = 100
"""The number of the latest pairs that are looked at, so that a model which goes wrong late is noticed too."""
_TRIES = 12
"""The fewest pairs after which a model is stopped for leaving more than half of them without a verdict."""
_ONE_SIDED = 0.9
"""The share of equal verdicts from which a model counts as always saying the same."""
_SUSPECT = 16
"""The number of pairs after which such a model is warned of."""
_CERTAIN = 40
"""The number of pairs after which such a model is stopped."""


class Soundness:
    """Watches a model's verdicts, from any thread. `earlier` has the pair's id and the verdict of each stored reply."""

    def __init__(self, model: str, both_ways: bool, earlier: Iterable[tuple[str, str]]) -> None:
        self._model, self._lock, self._warned = model, threading.Lock(), False
        self._unjudged: deque[bool] = deque(maxlen=_RECENT)
        self._verdicts = list(earlier)
        # Asked both ways, a model that cannot tell close pairs apart gives ties. Only one that never can is stopped.
        self._judged_by = slice(None if both_ways else -_RECENT, None)
        self._require_attention()

    def judged(self, query_id: str, verdict: str) -> None:
        with self._lock:
            self._unjudged.append(False)
            self._verdicts.append((query_id, verdict))
            self._require_attention()

    def unjudged(self, cause: str, declined: bool) -> None:
        """Counts a pair without a verdict. `declined` says that the service refused or cut it."""
        with self._lock:
            first = not any(self._unjudged)
            self._unjudged.append(True)
            failed, asked = sum(self._unjudged), len(self._unjudged)
        if asked < _TRIES or 2 * failed <= asked:
            if first:
                logger.warning(
                    "A pair got no verdict, so another is asked in its place and no label is spent. %s", cause
                )
        elif declined:
            raise UsageError(
                f"{failed} of the last {asked} pairs got no verdict. {cause} Check teacher.model={self._model}, that "
                "it can read what it is sent, and teacher.frames. No label was spent on them."
            )
        else:
            raise TrainingError(
                f"The replies of {self._model} are mostly unreadable: {failed} of the last {asked} pairs got no "
                f"verdict, though it was asked twice. {cause} No label was spent on them. Choose a stronger "
                "teacher.model or, if its replies are cut off, a larger +teacher.request.max_tokens."
            )

    def doubt(self) -> str | None:
        """Returns a sentence if the model has nearly always said the same."""
        verdicts = self._verdicts[self._judged_by]
        if _pairs(verdicts) < _SUSPECT or not (found := _nearly_always(verdicts)):
            return None
        verdict, said = found[0], f"in {found[1]} of its last {len(verdicts)} verdicts"
        if verdict == "unsure":
            return f"{self._model} was unsure {said}, so there is nothing to learn from."
        return f"{self._model} named the same side, {verdict.upper()}, {said}, so its labels are coin flips."

    def _require_attention(self) -> None:
        if not (doubt := self.doubt()):
            return
        if _pairs(self._verdicts) >= _CERTAIN:
            advice = "Start a new run with a stronger teacher.model or clearer teacher.instructions."
            if not _nearly_always(self._verdicts):
                advice += " Or, as it did judge before, resume with teacher.both_ways=true, which makes ties of these."
            raise TrainingError(f"{doubt} {advice}")
        if not self._warned:
            self._warned = True
            logger.warning("%s The run stops if that still holds after %d pairs.", doubt, _CERTAIN)


def _pairs(verdicts: list[tuple[str, str]]) -> int:
    return len({query_id for query_id, _ in verdicts})


def _nearly_always(verdicts: list[tuple[str, str]]) -> tuple[str, int] | None:
    """Returns the verdict that nearly all replies gave, with its count. Ties are normal where rewards are sparse."""
    counts = Counter(verdict for _, verdict in verdicts if verdict != "tie")
    return next((x for x in counts.most_common(1) if x[1] >= _ONE_SIDED * len(verdicts)), None)
