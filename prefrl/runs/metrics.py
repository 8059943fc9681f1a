"""One line of figures per round."""

import math
import time
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import psutil

from prefrl.core import Comparison, Query, RewardModel, Trajectory
from prefrl.feedback.contradiction import Corrected
from prefrl.feedback.dataset import Dataset
from prefrl.feedback.orders import sides_of
from prefrl.formats.state import Stateful
from prefrl.loop import Round
from prefrl.rewards.batch import micro_batches
from prefrl.rewards.diagnostics import accuracy, calibration_error
from prefrl.rewards.roles import Measured
from prefrl.rewards.true import NoReward

_RECENT = 100
"""The number of pairs over which shares are taken, since those of one round are too few to read."""
_STEPS_AT_ONCE = 1_024
"""New pairs are opened and scored in lots of about so many steps, since pictures are large."""


class Meter(Stateful):
    """Measures each round. `returns` is a live view of the true returns of recent episodes, if the task has any."""

    _STATE = ("peak_rss", "foreseen", "_guesses", "_tied", "_skipped", "_mistaken")

    def __init__(
        self,
        reward: RewardModel,
        dataset: Dataset,
        returns: Collection[float] | None,
        started: float,
        further: Callable[[], Mapping[str, float | None]],
    ) -> None:
        self._reward, self._dataset, self._returns, self._further = reward, dataset, returns, further
        self.started, self.peak_rss = started, 0
        self.foreseen = 0, 0
        """Over the whole run, how many answers the model predicted before it saw them, and out of how many."""
        self._previous = 0, time.monotonic()
        self._guesses: deque[tuple[float, float]] = deque(maxlen=_RECENT)
        self._tied: deque[bool] = deque(maxlen=_RECENT)
        self._skipped: deque[bool] = deque(maxlen=_RECENT)
        self._mistaken: deque[bool] = deque(maxlen=_RECENT)

    def measure(self, latest: Round) -> dict[str, Any]:
        """Returns the round's metrics. It must be called before the reward is fitted to the round's answers."""
        self.note(latest.answers)
        now = time.monotonic()
        (steps, then), self._previous = self._previous, (latest.steps, now)
        predicted, labels = np.reshape(self._guesses, (-1, 2)).T
        learned = [x.learned_rewards for x in latest.played if x.learned_rewards is not None]
        rss = psutil.Process().memory_info().rss
        self.peak_rss = max(self.peak_rss, rss)
        figures = {
            "steps": latest.steps,
            "labels": latest.labels,
            "pending": latest.pending,
            "wall_s": now - self.started,
            "steps_per_s": (latest.steps - steps) / max(now - then, 1e-9),
            "true_return": _mean(self._returns or ()),
            "learned_reward": float(np.concatenate(learned).mean()) if learned else None,
            "reward_accuracy": accuracy(predicted, labels),
            "reward_calibration_error": calibration_error(predicted, labels),
            "reward_correlation": correlation(latest.played),
            "reward_loss": None,
            "reward_version": self._reward.version,
            "tie_share": _mean(self._tied),
            "skip_share": _mean(self._skipped),
            "teacher_error": _mean(self._mistaken),
            "dataset_pairs": len(self._dataset),
            "dataset_bytes": self._dataset.nbytes,
            "rss_bytes": rss,
            **(self._reward.figures() if isinstance(self._reward, Measured) else {}),
            **self._further(),
        }
        return {key: None if value is None or not math.isfinite(value) else value for key, value in figures.items()}

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "wall_s": time.monotonic() - self.started, "steps": self._previous[0]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.started -= state["wall_s"]
        self._previous = state["steps"], time.monotonic()

    def note(self, answers: Sequence[Comparison]) -> None:
        """Adds answers that the reward has not been fitted to yet."""
        self._skipped.extend(answer.marks is None for answer in answers)
        pairs, dataset = list(sides_of(answers)), self._dataset
        # A model that knows only the earlier stages cannot be blamed for missing a correction.
        is_outdated = isinstance(dataset, Corrected) and 0 < len(dataset.earlier) == dataset.added - len(answers)
        foresees = self._reward.version and not is_outdated and not isinstance(self._reward, NoReward)
        self._tied.extend(p_first == 0.5 for _, _, p_first in pairs)
        decided = [pair for pair in pairs if pair[2] != 0.5][-_RECENT:]
        opened = (Query(a.fragment, b.fragment).open() for a, b, _ in decided if foresees)
        lots = micro_batches(opened, lambda sides: sum(map(len, sides)), _STEPS_AT_ONCE)
        guesses = [guess for lot in lots for guess in self._reward.prefer(lot).mean(axis=0)]
        for place, (a, b, p_first) in enumerate(decided):
            query, first_won = Query(a.fragment, b.fragment), p_first > 0.5
            if guesses:
                self._guesses.append((guess := guesses[place], float(first_won)))
                if b.place - a.place <= 1:  # The further pairs of a ranking are no independent evidence.
                    self.foreseen = self.foreseen[0] + int((guess > 0.5) == first_won), self.foreseen[1] + 1
            first, second = (fragment.true_rewards for fragment in query.fragments)
            if first is not None and second is not None and (gap := math.fsum(first) - math.fsum(second)):
                self._mistaken.append((gap > 0) != first_won)


def correlation(played: Sequence[Trajectory]) -> float | None:
    """Returns Pearson's correlation, step by step, between the learned and the true reward."""
    known = [
        (x.learned_rewards, x.privileged["true_reward"])
        for x in played
        if x.learned_rewards is not None and x.privileged and not x.void
    ]
    if not known:
        return None
    learned, true = (np.concatenate(column) for column in zip(*known, strict=True))
    return float(np.corrcoef(learned, true)[0, 1]) if np.ptp(learned) and np.ptp(true) else None


def _mean(values: Collection[float]) -> float | None:
    return sum(values) / len(values) if values else None
