"""Changes to the next token's logits, made in place."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Bias:
    """Adds to the logits of some token ids."""

    amounts: Mapping[int, float]

    def __call__(self, logits: Tensor, tokens: Sequence[int]) -> None:
        logits[list(self.amounts)] += logits.new_tensor(list(self.amounts.values()))


@dataclass(frozen=True)
class RepetitionPenalty:
    """Subtracts from the logits of the tokens that have occurred."""

    amount: float

    def __call__(self, logits: Tensor, tokens: Sequence[int]) -> None:
        logits[sorted(set(tokens))] -= self.amount


@dataclass(frozen=True)
class TopP:
    """Keeps the fewest tokens whose probabilities add up to `p` (Holtzman et al. 2020). At 0, the likeliest."""

    p: float

    def __call__(self, logits: Tensor, tokens: Sequence[int]) -> None:
        shares, order = logits.softmax(0).sort(descending=True)
        logits[order[1:]] = logits[order[1:]].masked_fill(shares.cumsum(0)[:-1] >= self.p, -torch.inf)
