"""The likelihoods of an answer about a pair, as losses over the predicted returns of its two fragments."""

import math
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from prefrl.sequences import position_ids, segment_sum

_MAX_MARGIN = 2.0
"""The widest margin of a tie, in log-odds."""


class Loss(Protocol):
    def __call__(self, first: Tensor, second: Tensor, p_first: Tensor) -> Tensor:
        """Returns a loss per pair. All three arguments and the result have the shape (pairs,)."""


def fragment_returns(rewards: Tensor, lengths: list[int], discount: float) -> Tensor:
    """Returns the (fragments,) returns of (steps,) rewards, which hold the fragments end to end."""
    if discount != 1:
        rewards = rewards * torch.as_tensor(discount ** position_ids(lengths)).to(rewards)
    return segment_sum(rewards, lengths)


def preference_loss(logits: Tensor, p_first: Tensor, teacher_error: float) -> Tensor:
    """Returns the (pairs,) cross-entropy, if the teacher answers at random with probability `teacher_error`."""
    if logits.shape != p_first.shape:
        raise ValueError(f"logits have shape {tuple(logits.shape)}, p_first {tuple(p_first.shape)}.")
    log_p = logsigmoid(torch.stack([logits, -logits]))
    if teacher_error:
        log_p = torch.logaddexp(log_p + math.log1p(-teacher_error), log_p.new_tensor(math.log(teacher_error / 2)))
    return -(p_first * log_p[0] + (1 - p_first) * log_p[1])


@dataclass
class BradleyTerry:
    """The cross-entropy of most papers (Christiano et al. 2017, section 2.2.3).

    `reward.teacher_error` sets the share of answers that it takes to be random.
    """

    teacher_error: float = 0.0

    def __call__(self, first: Tensor, second: Tensor, p_first: Tensor) -> Tensor:
        return preference_loss(first - second, p_first, self.teacher_error)


@runtime_checkable
class TeacherModel(Protocol):
    """A loss that is told what the trainer has estimated about the teacher."""

    def assume(self, flip_rate: float, tie_share: float) -> None: ...


@dataclass
class RaoKupper:
    """A teacher who may call a tie (Rao and Kupper 1967), and who flips a share of the other answers.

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
