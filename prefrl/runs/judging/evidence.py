"""The figures on which the advice for one run rests. None of them needs the true reward."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from prefrl.core import Reward
from prefrl.feedback.archive import ARCHIVE_FILE, Archive
from prefrl.runs.judging.questions import Labels, Questions

_SCORED = 200
"""The most comparisons of the run whose clips are scored to find the best."""
_FEWEST_FORESEEN = 50
"""A stage that has asked for fewer labels has no record of how well its reward foresees them."""


class Chance(NamedTuple):
    """The chance that the teacher prefers the final agent's clip to another policy's, with its 80% interval."""

    low: float
    middle: float
    high: float


@dataclass(frozen=True, kw_only=True)
class Evidence:
    decided: int
    """The answers of this judging that prefer a clip."""
    attentive_odds: float
    """The odds that the teacher judges rather than guesses."""
    over_untrained: Chance
    over_previous: Chance | None
    """Against the last policy that was kept before the final one, if there is any."""
    over_rival: Chance
    """Against the earlier policy that does best against the final one."""
    labels: int
    """The answers from which the run's reward was learned."""
    foreseen: float | None
    """The share of its latest answers that the reward foresaw during the run, unless the teacher's taste changed."""
    agreement: float | None
    """The share of this judging's answers that it foresaw. A pair counts less if the reward saw little between them."""
    rise: float | None
    """The share of the final agent's gain in learned return that came after the previous policy."""
    reach: float | None
    """The agent's learned reward, from 0 for the untrained policy to 1 for the best clips that the run has labelled."""
    is_sparse: bool
    """Whether the best clips may show rare events: the agent's episodes end, or many of the run's answers are ties."""


def weigh(
    run_dir: Path, summary: Mapping[str, Any], questions: Questions, answers: Labels, reward: Reward | None
) -> Evidence:
    """The untrained policy must be the first of those that the questions are about, and the final agent the last."""
    games = [game for game in questions.games(answers) if game.p_first != 0.5]
    over = [Chance(*x) for x in np.percentile(questions.chances(answers)[:, -1, :-1], [10, 50, 90], axis=0).T.tolist()]
    weights = np.array([min(abs(game.lead), 1) for game in games])
    hits = np.array([(game.lead > 0) == (game.p_first > 0.5) for game in games])
    archive = Archive(run_dir / ARCHIVE_FILE) if (run_dir / ARCHIVE_FILE).exists() else None
    has_record = summary["labels"] >= _FEWEST_FORESEEN and not summary.get("overruled_answers")
    untrained, *_, final = means = questions.learned.mean(axis=1)
    marks = list(archive.labels().values()) if archive else []
    ties = sum(x is None or (len(x) > 1 and min(x) == max(x)) for x in marks)
    return Evidence(
        decided=len(games),
        attentive_odds=questions.attentive_odds(answers),
        over_untrained=over[0],
        over_previous=over[-1] if over[1:] else None,
        over_rival=min(over, key=lambda chance: chance.high),
        labels=sum(map(bool, marks)) - len(archive.ids("overruled")) if archive else 0,
        foreseen=summary.get("reward_accuracy") if has_record else None,
        agreement=float((weights @ hits + 0.5) / (weights.sum() + 1)) if reward else None,
        rise=float((final - means[-2]) / (final - untrained)) if over[1:] and final > untrained else None,
        reach=_reach(archive, questions, reward) if archive and reward else None,
        is_sparse=ties > len(marks) / 4 or any(clip.terminated for clip in questions.clips[-1]),
    )


def _reach(archive: Archive, questions: Questions, reward: Reward) -> float | None:
    comparisons = islice(archive, 0, None, 1 + len(archive) // _SCORED)
    labelled = [reward.score([clip]).mean() for x in comparisons for clip in x.query.open()]
    untrained, final = ((questions.learned[x] / [len(clip) for clip in questions.clips[x]]).mean() for x in (0, -1))
    best = np.percentile(labelled, 95)
    return float((final - untrained) / (best - untrained)) if best > untrained else None
