"""The Bradley-Terry model of preferences (Christiano et al. 2017, section 2.2.3)."""

import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from prefrl.sequences import position_ids, segment_sum


def preference_logits(rewards: Tensor, lengths: list[int], discount: float) -> Tensor:
    """(pairs,): first return minus second, from the (steps,) rewards of first, second, first, ..."""
    if discount != 1:
        rewards = rewards * torch.as_tensor(discount ** position_ids(lengths)).to(rewards)
    returns = segment_sum(rewards, lengths)
    return returns[0::2] - returns[1::2]


def preference_loss(logits: Tensor, p_first: Tensor, teacher_error: float) -> Tensor:
    """(pairs,): cross-entropy, if the teacher answers at random with probability `teacher_error`."""
    if logits.shape != p_first.shape:
        raise ValueError(f"logits have shape {tuple(logits.shape)}, p_first {tuple(p_first.shape)}.")
    log_p = logsigmoid(torch.stack([logits, -logits]))
    if teacher_error:
        log_p = torch.logaddexp(log_p + math.log1p(-teacher_error), log_p.new_tensor(math.log(teacher_error / 2)))
    return -(p_first * log_p[0] + (1 - p_first) * log_p[1])
