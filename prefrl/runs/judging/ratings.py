"""Ratings of policies from games between their clips, and the game that would tell most.

The log-odds that one clip beats another from the same start are `strength[first] - strength[second] + trust * lead`,
where `lead` is the difference of their learned returns. Both the strengths and the trust are fitted to the answers,
from priors centred on 0. A reward model that foresees the answers therefore sharpens the ratings, and one that does
not drops out, which leaves the model of Bradley and Terry.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

_SPREADS = (0.3, 1.0, 3.0)
"""The prior deviations of the strengths, in log-odds. Each counts as much as it explains the answers."""
_CHOOSING_SPREAD = 1.5
"""The one under which games are chosen. It is wide, so that the answers get the chance to overrule the reward."""
_TRUST_SPREAD = 4.0
"""The prior deviation of the trust, in log-odds for a lead of the usual size."""
_DRAWS = 1_000
_MOVES = 60
"""The steps of Metropolis that take each draw from the approximate posterior to the real one."""


class Game(NamedTuple):
    first: int
    second: int
    lead: float
    """The learned return of the first clip less that of the second, in units of the usual such gap."""
    p_first: float = 0.5


def win_chances(games: Sequence[Game], leads: np.ndarray, alike: np.ndarray) -> np.ndarray:
    """Returns (draws, policies, policies) from the posterior of the chance that the teacher prefers the row's clip.

    `leads` and `alike` are (policies, policies, starts). Clips that are `alike` are the same, and so tie.
    """
    policies, rng = len(leads), np.random.default_rng(0)
    fits = [_fit(games, policies, spread) for spread in _SPREADS]
    evidence = np.exp([fit.log_evidence - max(x.log_evidence for x in fits) for fit in fits])
    counts = rng.multinomial(_DRAWS, evidence / evidence.sum())
    draws = np.concatenate([_draw(fit, games, count, rng) for fit, count in zip(fits, counts, strict=True)])
    chances = np.full((_DRAWS, policies, policies), 0.5)
    for first, second in combinations(range(policies), 2):
        odds = (draws[:, first] - draws[:, second])[:, None] + draws[:, -1:] * leads[first, second]
        chances[:, first, second] = np.where(alike[first, second], 0.5, _sigmoid(odds)).mean(axis=1)
        chances[:, second, first] = 1 - chances[:, first, second]
    return chances


def ratings(chances: np.ndarray) -> np.ndarray:
    """Returns, as (policies, 3), each one's chance against a random other one, and the ends of its 95% interval."""
    against_others = (chances.sum(axis=2) - 0.5) / (chances.shape[1] - 1)
    return np.percentile(against_others, [50, 2.5, 97.5], axis=0).T


def odds_of_a_pattern(games: Sequence[Game], policies: int) -> float:
    """Returns the Bayes factor of these outcomes for any strengths and trust, against their being tosses of a coin."""
    decided = [game for game in games if game.p_first != 0.5]
    gains = [_fit(decided, policies, spread).log_evidence + len(decided) * np.log(2) for spread in _SPREADS]
    return float(np.exp(np.minimum(gains, 100)).mean())


def most_telling(
    offered: Sequence[tuple[int, int]], played: Sequence[Game], awaited: Sequence[Game], leads: np.ndarray
) -> tuple[int, int]:
    """Returns the offered pair of policies whose next game should most reduce the variance of all chances to win.

    The `awaited` games have been asked and not yet answered, and count as the information that they will bring. The
    start is left to chance, since choosing it by the reward would bias the ratings wherever the reward is wrong.
    """
    policies = len(leads)
    mode, precision, *_ = _fit(played, policies, _CHOOSING_SPREAD)
    covariance = np.linalg.inv(precision + _information(_rows(awaited, policies), mode))
    matches, rows = (
        _rows([Game(a, b, leads[a, b].mean()) for a, b in pairs], policies)
        for pairs in (combinations(range(policies), 2), offered)
    )

    def variances(rows: np.ndarray) -> np.ndarray:
        return (rows @ covariance * rows).sum(axis=1)

    def slopes(rows: np.ndarray) -> np.ndarray:  # The usual approximation moderates log-odds that are uncertain.
        return _slope(rows @ mode / np.sqrt(1 + np.pi * variances(rows) / 8))

    effects = covariance @ matches.T * slopes(matches)
    falls = (rows @ (effects @ effects.T) * rows).sum(axis=1)
    return offered[int(np.argmax(falls / (1 / slopes(rows) + variances(rows))))]


class _Fit(NamedTuple):
    """Laplace's approximation of the posterior. The strengths come first, and the trust last."""

    mode: np.ndarray
    precision: np.ndarray
    log_evidence: float
    prior: np.ndarray
    """The precision of the prior."""


def _fit(games: Sequence[Game], policies: int, spread: float) -> _Fit:
    rows, targets = _rows(games, policies), np.array([game.p_first for game in games])
    prior = np.diag([spread**-2] * policies + [_TRUST_SPREAD**-2])
    mode = np.zeros(policies + 1)
    for _ in range(50):
        precision = prior + _information(rows, mode)
        step = np.linalg.solve(precision, rows.T @ (targets - _sigmoid(rows @ mode)) - prior @ mode)
        mode += step / max(np.abs(step).max(), 1.0)
        if np.abs(step).max() < 1e-6:
            break
    volume = (np.linalg.slogdet(prior)[1] - np.linalg.slogdet(precision)[1]) / 2
    return _Fit(mode, precision, float(_log_joint(mode, rows, targets, prior) + volume), prior)


def _draw(fit: _Fit, games: Sequence[Game], count: int, rng: np.random.Generator) -> np.ndarray:
    """Returns (count, parameters) draws. Where one policy wins every game, the posterior is far from normal."""
    size, root = len(fit.mode), np.linalg.cholesky(np.linalg.inv(fit.precision)).T
    data = _rows(games, size - 1), np.array([game.p_first for game in games]), fit.prior
    draws = fit.mode + rng.standard_normal((count, size)) @ root
    heights = _log_joint(draws, *data)
    for _ in range(_MOVES):
        moved = draws + 2 / np.sqrt(size) * rng.standard_normal((count, size)) @ root
        taken = (reached := _log_joint(moved, *data)) > heights - rng.exponential(size=count)
        draws[taken], heights[taken] = moved[taken], reached[taken]
    return draws


def _log_joint(parameters: np.ndarray, rows: np.ndarray, targets: np.ndarray, prior: np.ndarray) -> np.ndarray:
    odds = parameters @ rows.T
    return (targets * odds - np.logaddexp(0, odds)).sum(axis=-1) - (parameters @ prior * parameters).sum(axis=-1) / 2


def _rows(games: Sequence[Game], policies: int) -> np.ndarray:
    rows = np.zeros((len(games), policies + 1))
    for row, game in zip(rows, games, strict=True):
        row[[game.first, game.second, -1]] = 1, -1, game.lead
    return rows


def _information(rows: np.ndarray, mode: np.ndarray) -> np.ndarray:
    return rows.T * _slope(rows @ mode) @ rows


def _sigmoid(odds: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(odds / 2)) / 2


def _slope(odds: np.ndarray) -> np.ndarray:
    return np.maximum(_sigmoid(odds) * _sigmoid(-odds), 1e-12)
