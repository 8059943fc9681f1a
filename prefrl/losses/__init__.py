"""Losses over the predicted returns of two fragments and the teacher's label."""

from typing import Protocol

from torch import Tensor

from prefrl.losses.bradley_terry import BradleyTerry
from prefrl.losses.rao_kupper import RaoKupper

__all__ = ["BradleyTerry", "Loss", "RaoKupper"]


class Loss(Protocol):
    def __call__(self, first: Tensor, second: Tensor, p_first: Tensor) -> Tensor:
        """Returns a loss per pair. All three arguments and the result have the shape (pairs,)."""
