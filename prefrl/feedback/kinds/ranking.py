"""The order of several clips, with ties, as one answer (Plackett 1975; Luce 1959).

Each clip must win against all those below it at once, so a clip that was misjudged counts once, and not in each of
its pairs. Clips that tie must lie within a margin of each other, which is learned.
"""

import re
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from prefrl.core import Marks
from prefrl.errors import UsageError
from prefrl.feedback.kinds.kind import LETTERS, Kind, Sittings
from prefrl.feedback.kinds.scale import NO_SCALE, band_loss, mirrored
from prefrl.feedback.orders import order_of


@dataclass
class Ranking(Kind):
    """A query has fewer than `clips` fragments where a prompt has fewer replies that differ."""

    clips: int = 4
    learns = True
    _scale = NO_SCALE

    def calibrate(self, marks: np.ndarray, sittings: Sittings, returns: np.ndarray) -> None:
        first, second = np.triu_indices(marks.shape[1], 1)
        signs = np.sign(marks[:, first] - marks[:, second]).ravel()
        self._scale = mirrored(signs, returns[..., first] - returns[..., second])

    def terms(self, marks: np.ndarray, sittings: Sittings) -> np.ndarray:
        """Returns how many clips lie below each, and then the band of a tie."""
        return np.c_[_below(marks), self._scale.bands(np.zeros(len(marks)))]

    def loss(self, returns: Tensor, terms: Tensor) -> Tensor:
        marks, (low, high, _) = terms[:, :-3], terms[:, -3:, None].unbind(dim=1)
        first, second = (places.tolist() for places in np.triu_indices(marks.shape[1], 1))
        sizes = (marks[:, :, None] == marks[:, None]).sum(dim=2)
        weights = (marks[:, first] == marks[:, second]) * 2 / sizes[:, first]  # n tied clips count as n - 1 pairs.
        ties = (weights * band_loss(returns[..., first] - returns[..., second], low, high)).sum(dim=-1)
        return _order_loss(returns, marks) + ties

    def chance(self, returns: Tensor, terms: Tensor) -> Tensor:
        marks = terms[:, :-3]
        ties = (1 - 1 / (marks[:, :, None] == marks[:, None]).sum(dim=2)).sum(dim=1)
        return (-_order_loss(torch.zeros_like(marks), marks)).exp() * terms[:, -1] ** ties

    def checked(self, marks: Marks) -> Marks:
        """Gives each clip the share of the others that it beats, so that several people's answers can be averaged."""
        if len(marks) < 2:
            raise UsageError("A ranking needs at least two fragments.")
        given = np.array([marks])
        return tuple(((1 + (_below(given) - _below(-given))[0] / (len(marks) - 1)) / 2).tolist())

    def judge(self, seen: np.ndarray) -> np.ndarray:
        return seen

    def read(self, choice: str, clips: int) -> Marks | None:
        if sorted(re.split("[>=]", choice)) != list(LETTERS[:clips]):
            return None
        return self.checked(tuple(-choice[: choice.index(letter)].count(">") for letter in LETTERS[:clips]))

    def write(self, marks: Marks) -> str:
        return order_of(marks, LETTERS)

    def explain(self, clips: int) -> str:
        return f"all of {', '.join(LETTERS[:clips])}, from the best to the worst, joined by > or, for a tie, by ="


def _below(marks: np.ndarray) -> np.ndarray:
    return (marks[:, :, None] > marks[:, None]).sum(axis=2)


def _order_loss(returns: Tensor, marks: Tensor) -> Tensor:
    """`marks` counts the clips below each clip. A count of n means the first n clips in rising order."""
    rising = returns.gather(-1, marks.argsort(dim=1).expand_as(returns))
    below = rising.logcumsumexp(dim=-1).gather(-1, (marks.long() - 1).clamp(min=0).expand_as(returns))
    return (torch.nn.functional.softplus(below - returns) * (marks > 0)).sum(dim=-1)
