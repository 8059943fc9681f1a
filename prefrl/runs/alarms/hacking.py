"""Notices an agent that pleases the reward model more and more, and the teacher less."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from prefrl.core import Fragment, RewardModel
from prefrl.formats.state import Stateful
from prefrl.loop import Round
from prefrl.rewards.batch import micro_batches

logger = logging.getLogger(__name__)

_STAGES = 20
"""The number of equally long stages into which a run is divided."""
_SAMPLE_STEPS = 4_096
"""The number of steps that are sampled from each stage."""
_SAMPLE_BYTES = 8 << 20
"""Large observations shrink that sample to this many bytes, but never below 25% of its steps."""
_OPEN_STEPS = 256
"""The most steps that are unpacked and scored at a time."""
_PATIENCE = 3
"""The stages in a row that must show a symptom, since new labels often correct a brief exploit."""


@dataclass
class _Stage(Stateful):
    """A sample of the play in one stage, which is 5% of the run."""

    _STATE = ("play", "true", "error", "accuracy")

    play: list[Fragment] = field(default_factory=list)
    true: float = math.nan
    """The mean true reward per step. `error` is its standard error."""
    error: float = 0.0
    accuracy: float = math.nan


class HackingAlarm(Stateful):
    """Compares each stage with the best earlier one, both scored by the present model, as versions share no scale."""

    _STATE = (
        "raised_at",
        "_rng",
        "_stage",
        "_began",
        "_labels",
        "_truest",
        "_surest",
        "_lowest",
        "_progress",
        "_streak",
    )

    def __init__(self, reward: RewardModel, total_steps: int) -> None:
        self.raised_at: int | None = None
        self._reward = reward
        self._length = total_steps / _STAGES
        self._rng = np.random.default_rng(0)
        self._stage, self._began, self._labels = _Stage(), 0, 0
        self._truest, self._surest = _Stage(true=-math.inf), _Stage(accuracy=0.0)
        self._lowest, self._progress = math.inf, 0.0
        self._streak = 0

    def check(self, latest: Round, metrics: Mapping[str, Any]) -> None:
        # The warm-up shows the starts of episodes, which are unlike the rest.
        if latest.played[0].learned_rewards is None:
            self._began = latest.steps
            return
        state_bytes = sum(column[0].nbytes for column in latest.played[0].states.values())
        sample = min(_SAMPLE_STEPS, max(_SAMPLE_BYTES / state_bytes, _SAMPLE_STEPS / 4))
        share = sample / max(self._length, sum(map(len, latest.played)))
        # Neighbours make up the parts behind the standard error, so these must be episodes and not phases of them.
        self._stage.play += [
            Fragment.copy_of(replace(x, render_states=None))
            for x in sorted(latest.played, key=lambda piece: piece.episode)
            if not x.void and self._rng.random() < share
        ]
        if latest.steps - self._began < self._length or not self._stage.play:
            return
        stage, self._stage, self._began = self._stage, _Stage(), latest.steps
        if stage.play[0].privileged:
            rewards = np.concatenate([fragment.true_rewards for fragment in stage.play])
            means = [part.mean() for part in np.array_split(rewards, min(16, len(rewards)))]
            stage.true, stage.error = rewards.mean(), np.std(means) / math.sqrt(len(means))
        if latest.labels > max(self._labels, 50) and metrics["reward_accuracy"] is not None:
            stage.accuracy = metrics["reward_accuracy"]
        self._labels = latest.labels

        # A teacher of one's own may want something that the environment does not reward.
        symptom = self._symptom(stage, trust_true=(metrics["teacher_error"] or 0) < 0.35)
        self._streak = self._streak + 1 if symptom else 0
        if self._streak >= _PATIENCE and self.raised_at is None:
            self.raised_at = latest.steps
            logger.warning(
                "Possible reward hacking at step %d: the learned return has risen while %s has fallen. "
                "Watch the agent, and ask for more labels late in the run (labels, schedule.until).",
                latest.steps,
                symptom,
            )
        self._lowest = min(self._lowest, stage.true)
        if stage.true > self._truest.true:
            self._truest, self._progress = stage, stage.true - self._lowest
        if stage.accuracy > self._surest.accuracy:
            self._surest = stage

    def summary(self) -> dict[str, Any]:
        return {"reward_hacking_at": self.raised_at}

    def _symptom(self, now: _Stage, trust_true: bool) -> str | None:
        if trust_true and (best := self._truest).play:
            fell = best.true - now.true > max(3 * math.hypot(best.error, now.error), self._progress / 4)
            if fell and self._learned(now.play) > self._learned(best.play):
                return "the true return"
        # As an agent improves, its fragments become harder to tell apart. That is no symptom.
        if (best := self._surest).play and not (trust_true and now.true >= best.true):
            fell = now.accuracy < min(best.accuracy - 0.2, 0.65)
            if fell and self._learned(now.play) > self._learned(best.play):
                return "agreement with new labels"
        return None

    def _learned(self, play: Sequence[Fragment]) -> float:
        """Returns the mean learned reward.

        Fragments are opened a few at a time, so the run's peak memory stays the same.
        """
        groups = micro_batches(play, len, _OPEN_STEPS)
        return float(np.concatenate([self._reward.score([x.open() for x in group]) for group in groups], axis=1).mean())
