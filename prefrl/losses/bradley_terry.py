"""The Bradley-Terry model of preferences (Christiano et al. 2017, section 2.2.3)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from prefrl.sequences import position_ids, segment_sum


def fragment_returns(rewards: Tensor, lengths: list[int], discount: float) -> tuple[Tensor, Tensor]:
    """Returns the (pairs,) returns of the first and the second fragments.

    `rewards` has the shape (steps,), and holds the fragments in the order first, second, first, second, ...
    """
    if discount != 1:
        rewards = rewards * torch.as_tensor(discount ** position_ids(lengths)).to(rewards)
    returns = segment_sum(rewards, lengths)
    return returns[0::2], returns[1::2]


def preference_logits(rewards: Tensor, lengths: list[int], discount: float) -> Tensor:
    """Returns the (pairs,) differences between the first fragments' returns and the second's."""
    first, second = fragment_returns(rewards, lengths, discount)
    return first - second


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
    """The cross-entropy of most papers. `reward.teacher_error` sets the share of answers that it takes to be random."""

    teacher_error: float = 0.0

    def __call__(self, first: Tensor, second: Tensor, p_first: Tensor) -> Tensor:
        return preference_loss(first - second, p_first, self.teacher_error)
