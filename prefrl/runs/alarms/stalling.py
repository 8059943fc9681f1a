"""Notices, once a run has ended, an agent that plays no better than in the first clips that were labelled.

That is not known any sooner. Where the first play finds nothing, nearly all labels tie, yet agents often learn.
"""

import logging
import math
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from prefrl.core import Candidates, Comparisons, RewardModel, Trajectory
from prefrl.feedback.archive import Archive
from prefrl.feedback.orders import count_decided
from prefrl.queries.candidates import FixedPlay
from prefrl.rewards.true import NoReward

logger = logging.getLogger(__name__)

_FIRST_CLIPS = 48
"""The most clips of the first labels that stand for the agent's early play."""
_LATE_PAIRS = 64
"""The number of random pairs of recent play that stand for its late play."""
_FEWEST_LABELS = 30
"""A run with fewer labels is not warned."""
_FEWEST_STEPS = 20_000
"""In a shorter run, recent play is most of the play, so it is warned only of ties."""
_FEW_DECIDED = 0.1
"""The ties are named as the cause if at most this share of the labels has a winner."""
_ALIKE = 1.25
"""Episodes last about as long as before if they differ by less than this factor."""


def follows_true_reward(metrics: Mapping[str, Any]) -> bool:
    """Returns whether the teacher mostly answers as the task's reward would. A user's may want something else."""
    return metrics.get("teacher_error") is not None and metrics["teacher_error"] < 0.35


def improvement(
    archive: Archive, play: Candidates, reward: RewardModel, history: Sequence[Mapping[str, Any]]
) -> dict[str, Any] | None:
    """Compares recent play with the first clips, by the true reward if the teacher follows it, or else the learned one.

    Returns that measure's name as `by`, the `share` of such pairs that recent play wins, and whether its mean
    `is_clear`ly higher. It is None where there is no such play, no such clips, or no measure that could tell.
    `history` has the metrics of each round.
    """
    if isinstance(play, FixedPlay) or isinstance(reward, NoReward) or not reward.version:
        return None
    demos = archive.ids("demos")
    shown = (clip.whole() for x in archive if x.query.id not in demos for clip in x.query.fragments)
    if len(first := list(islice(shown, _FIRST_CLIPS))) < 2:
        return None
    if not (late := [clip for pair in play.pairs(_LATE_PAIRS, np.random.default_rng(0)) for clip in pair]):
        return None
    is_true = follows_true_reward(history[-1]) and all(clip.privileged for clip in (*first, *late))

    def scores(clips: Sequence[Trajectory]) -> np.ndarray:
        """Returns the mean reward per step, or that of a whole conversation."""
        rewards = (x.privileged["true_reward"] if is_true else reward.score([x]).mean(axis=0) for x in clips)
        return np.array([math.fsum(x) / (1 if y.messages else len(x)) for x, y in zip(rewards, clips, strict=True)])

    before, after = scores(first), scores(late)
    error = math.sqrt(before.var() / len(before) + after.var() / len(after))
    is_clear = bool(after.mean() - before.mean() > 2 * error)
    # A fixed share of the clips shows an ending, so they hide that endings have grown rare or frequent.
    have_endings = all(any(clip.terminated for clip in clips) for clips in (first, late))
    if not is_clear and have_endings and not _episodes_last_alike(history):
        return None
    return {
        "by": "true reward" if is_true else "learned reward",
        "share": float((1 + np.sign(after[:, None] - before)).mean() / 2),
        "is_clear": is_clear,
    }


def _episodes_last_alike(history: Sequence[Mapping[str, Any]]) -> bool:
    """Returns whether episodes ended about as often in the last quarter of the rounds as in the first eighth."""
    steps = np.diff([0, *(line["steps"] for line in history)])
    ended = np.array([line.get("episodes_ended") or 0 for line in history])
    early, late = (ended[x].sum() / steps[x].sum() for x in (np.s_[: len(steps) // 8 + 1], np.s_[-len(steps) // 4 :]))
    return bool(early / _ALIKE < late < early * _ALIKE)


def warn_if_stalled(improved: Mapping[str, Any] | None, dataset: Comparisons, labels: int, steps: int) -> bool:
    """Warns unless the agent has improved, and returns whether it did. `labels` counts the skips too."""
    if labels < _FEWEST_LABELS:
        return False
    decided, is_whole = count_decided(dataset), len(dataset) == dataset.added
    # A reward that was fitted to nothing but ties is noise, and an agent can improve on that too.
    is_vouched = bool(improved and improved["is_clear"] and (improved["by"] == "true reward" or decided >= 5))
    if is_whole and decided <= _FEW_DECIDED * labels and not is_vouched:
        logger.warning(
            "There was little to learn from: %d of %d labels are ties or skips. If the agent never found what the "
            "teacher looks for, demos=FILE shows it, and method=pretrain makes it explore before any label is spent. "
            "Otherwise try a larger fragment_length.",
            *(labels - decided, labels),
        )
        return True
    if improved and not improved["is_clear"] and steps >= _FEWEST_STEPS:
        logger.warning(
            "The agent seems to have learned nothing: by the %s, its recent play is not clearly better than the first "
            "clips that were labelled. `prefrl judge` looks for the cause.",
            improved["by"],
        )
        return True
    return False
