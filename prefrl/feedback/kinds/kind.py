"""The base of all kinds of answer. One of your own needs only `clips` and `loss`."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from prefrl.core import Marks
from prefrl.errors import UsageError

LETTERS = "ABCDEFGH"
"""The names of a query's clips, in the order in which they are shown. A query has no more than these."""
Sittings = Sequence[Hashable]
"""For each answer, a key that it shares with those that its author gave at about the same time."""


class Choice(NamedTuple):
    marks: Marks
    caption: str


class Kind:
    clips: int = 2
    """How many fragments a query has."""
    keep: bool = False
    """Whether each pair begins with the clip that ended the one before."""
    absolute: ClassVar[bool] = False
    """Whether an answer speaks of the returns themselves, and not only of their differences."""
    learns: ClassVar[bool] = False
    """Whether `calibrate` does anything."""
    choices: ClassVar[Mapping[str, Choice]] = {}
    """By name, the answers among which people and models choose."""

    @property
    def name(self) -> str:
        """The name that is stored with each answer."""
        return type(self).__name__.lower()

    def loss(self, returns: Tensor, terms: Tensor) -> Tensor:
        """Returns the (..., answers) negative log-probability of the answers, from a teacher who makes no mistakes.

        `returns` has the shape (..., answers, clips), in units of log-odds. `terms` has a row for each answer.
        """
        raise NotImplementedError

    def terms(self, marks: np.ndarray, sittings: Sittings) -> np.ndarray:
        """Returns what `loss` is told of each answer. By default that is its (answers, clips) marks."""
        return marks

    def calibrate(self, marks: np.ndarray, sittings: Sittings, returns: np.ndarray) -> None:
        """Learns how the teacher uses its scale, from (draws, answers, clips) predictions. It precedes each fit."""

    def chance(self, returns: Tensor, terms: Tensor) -> Tensor:
        """Returns the (answers,) probability of each answer from a teacher who pays no attention."""
        return (-self.loss(returns.new_zeros(returns.shape[-2:]), terms)).exp()

    def mistaken_loss(self, returns: Tensor, terms: Tensor, flip_rate: float) -> Tensor:
        """Returns the loss if twice `flip_rate` of the answers are random, so that this share of pairs is flipped."""
        loss, random = self.loss(returns, terms), 2 * flip_rate
        if not random:
            return loss
        return -torch.logaddexp(np.log1p(-random) - loss, (random * self.chance(returns, terms)).log())

    def agreement(self, returns: Tensor, terms: Tensor) -> Tensor:
        """Returns each answer's probability, on the scale on which chance is a half, as it is for a pair."""
        return (-self.loss(returns, terms)).exp() / (2 * self.chance(returns, terms))

    def checked(self, marks: Marks) -> Marks:
        """Returns a teacher's marks as they are stored, or refuses them."""
        return marks

    def judge(self, seen: np.ndarray) -> Any:
        """Returns a simulated teacher's answer. It has seen these returns, in deviations from the usual one."""
        raise UsageError(f"A simulated teacher needs the method `judge` of {type(self).__name__}.")

    def read(self, choice: str, clips: int) -> Marks | None:
        """Returns the marks that a person or a model has chosen, or None if there is no such choice."""
        return self.choices[choice].marks if choice in self.choices else None

    def write(self, marks: Marks) -> str:
        return next(name for name, choice in self.choices.items() if choice.marks == marks)

    def explain(self, clips: int) -> str:
        """Returns the answers that there are, in words. It is empty if people and models cannot give this kind."""
        listed = ", ".join(f"{name} ({choice.caption})" for name, choice in self.choices.items())
        return listed and f"one of {listed}"


def require_clips(kind: Kind, marks: Marks) -> Marks:
    if len(marks) != kind.clips:
        raise UsageError(f"An answer of the kind {kind.name} has {kind.clips} fragments, and not {len(marks)}.")
    return marks
