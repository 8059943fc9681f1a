"""A model of a teacher who may call a tie (Rao and Kupper 1967), and who flips a share of the other answers."""

import math
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

_MAX_MARGIN = 2.0


@runtime_checkable
class TeacherModel(Protocol):
    """A loss that is told what the learner has estimated about the teacher."""

    def assume(self, flip_rate: float, tie_share: float) -> None: ...


@dataclass
class RaoKupper:
    """The negative log-likelihood of the answer.

    The teacher prefers a fragment with the probability sigmoid(gap - margin), where the gap is the amount by which its
    return is higher, and otherwise calls a tie. Where ties are common, even a flipped answer therefore shows that one
    of the fragments holds something that matters.
    """

    flip_rate: float = 0.0
    margin: float = 0.0

    def assume(self, flip_rate: float, tie_share: float) -> None:
        self.flip_rate, self.margin = flip_rate, min(4 * tie_share, _MAX_MARGIN)

    def __call__(self, first: Tensor, second: Tensor, p_first: Tensor) -> Tensor:
        gap = first - second
        meant = logsigmoid(torch.stack([gap, -gap]) - self.margin)
        said = meant + math.log1p(-self.flip_rate)
        if self.flip_rate:
            said = torch.logaddexp(said, meant.flip(0) + math.log(self.flip_rate))
        # This leaves out a term that depends on the margin alone, and is infinite where that is 0.
        tie = logsigmoid(self.margin - gap) + logsigmoid(self.margin + gap)
        return -torch.where(p_first == 0.5, tie, p_first * said[0] + (1 - p_first) * said[1])
