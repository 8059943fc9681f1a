"""Which of two clips is better. The likelihood is that of `reward.loss`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from torch import Tensor

from prefrl.core import Marks, is_share
from prefrl.errors import UsageError
from prefrl.feedback.kinds.kind import Choice, Kind, Sittings, require_clips
from prefrl.feedback.losses import BradleyTerry, Loss


@dataclass
class Pairs(Kind):
    clips: int = 2
    keep: bool = False
    choices: ClassVar[Mapping[str, Choice]] = {
        "left": Choice((1.0, 0.0), "left is better"),
        "right": Choice((0.0, 1.0), "right is better"),
        "tie": Choice((0.5, 0.5), "equally good"),
    }

    def checked(self, marks: Marks) -> Marks:
        if not is_share(require_clips(self, marks)):
            raise UsageError(f"The answer about a pair is one number, p_first, between 0 and 1; got {marks}.")
        return marks

    def judge(self, seen: np.ndarray) -> float:
        return float(1 + np.sign(seen[0] - seen[1])) / 2


@dataclass
class ByPairs(Kind):
    """Applies a loss for pairs. An answer about more clips counts as much as the fewest pairs that would order them."""

    criterion: Loss = field(default_factory=BradleyTerry)

    def terms(self, marks: np.ndarray, sittings: Sittings) -> np.ndarray:
        first, second = np.triu_indices(marks.shape[1], 1)
        return marks[:, :1] if len(first) == 1 else (1 + np.sign(marks[:, first] - marks[:, second])) / 2

    def loss(self, returns: Tensor, terms: Tensor) -> Tensor:
        first, second = _sides(returns)
        losses = self.criterion(first.flatten(), second.flatten(), terms.expand_as(first).flatten())
        is_whole = isinstance(losses, Tensor) and losses.shape == (first.numel(),)
        if not is_whole or (first.requires_grad and not losses.requires_grad):
            found = f"the shape {tuple(losses.shape)}" if isinstance(losses, Tensor) else type(losses).__name__
            raise UsageError(
                f"reward.loss must return a differentiable tensor with a loss per pair, here of shape "
                f"{(first.numel(),)}; it returned {found}."
            )
        return losses.view_as(first).mean(dim=-1) * (returns.shape[-1] - 1)

    def mistaken_loss(self, returns: Tensor, terms: Tensor, flip_rate: float) -> Tensor:
        """Returns the plain loss, since it is for the criterion to allow for mistakes."""
        return self.loss(returns, terms)

    def agreement(self, returns: Tensor, terms: Tensor) -> Tensor:
        first, second = _sides(returns)
        return ((first - second) * (terms - 0.5).sign()).sigmoid().mean(dim=-1)


def _sides(returns: Tensor) -> tuple[Tensor, Tensor]:
    first, second = (places.tolist() for places in np.triu_indices(returns.shape[-1], 1))
    return returns[..., first], returns[..., second]
