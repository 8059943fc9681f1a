"""Peaks: rewards of the form "this is near that value, and these two things are near each other, at once".

A *bump* is 1 where a quantity has its best value, and a half at a width's distance from that. The quantity is an
input, the difference of two, or a vector of neighbouring inputs or of their differences to other such. A *peak* is a
product of bumps. A *ramp*, which says "the more the better", may take the place of a bump.
`peak_search.py` finds them.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor, nn

PEAK = "peak"
"""The family of basis functions that has each chain's sum of peaks."""
CHAINS = 16
"""The number of draws from the posterior that a model keeps. Each is a sum of peaks."""
PEAKS = 2
"""The number of peaks in a draw."""
BUMPS = 3
"""The number of bumps in a peak. Those that it does not need are empty, and so 1 everywhere."""
NEIGHBOURS = 3
"""The most neighbouring inputs that are taken for one vector, unless they make up a whole part of a Dict."""
_LARGEST_PART = 16
"""The most inputs of a Dict's part that are taken for one vector."""
NOTHING = -1
"""The place that stands for no input. It reads the zero that `padded` appends."""


class Bumps(NamedTuple):
    """A batch of bumps, of any leading shape. The axes that a bump does not use read `NOTHING`."""

    first: Tensor
    """The (..., axes) places of its inputs."""
    second: Tensor
    """The (..., axes) places of the inputs that are subtracted from those."""
    centre: Tensor
    """The (..., axes) best values."""
    width: Tensor
    pointed: Tensor
    """1 if it falls with the distance, which leads all the way to the centre, and 0 if with the distance's square.

    A ramp with 1 here begins so far from the labelled values that it is straight among them.
    """
    slope: Tensor
    """1 or -1 for a ramp, which rises without end on that side of its centre, and otherwise 0."""

    def at(self, index: object) -> "Bumps":
        return Bumps(*(column[index] for column in self))  # type: ignore[index]

    def narrowed(self, axes: int) -> "Bumps":
        return Bumps(*(column[..., :axes] for column in self[:3]), *self[3:])  # type: ignore[call-arg]

    def quantities(self, inputs: Tensor) -> Tensor:
        """Returns the (..., axes, steps) quantities of (inputs, steps) inputs from `padded`."""
        return inputs[self.first] - inputs[self.second]

    def values(self, quantities: Tensor) -> Tensor:
        """Returns the (..., steps) values, none of which is negative."""
        offsets = ((quantities - self.centre[..., None]) / self.width[..., None, None]).clamp(-1e6, 1e6)
        slope, squares = self.slope[..., None], offsets.square().sum(dim=-2)
        roots = (squares + (slope.abs() + 1e-12)).sqrt()
        bumps = 1 / (1 + squares.lerp(roots, self.pointed[..., None]))
        return bumps.lerp((slope * offsets[..., 0, :] + roots) / 2, slope.abs())


def padded(inputs: Tensor) -> Tensor:
    """Turns (steps, inputs) into (inputs + 1, steps), of which the last row is 0."""
    return nn.functional.pad(inputs, (0, 1)).T.contiguous()


def twin_parts(parts: Sequence[int]) -> list[int]:
    """Returns the sizes that two parts of an observation share, so that one part may be the other's goal."""
    return sorted({size for size in parts if parts.count(size) > 1 and size <= _LARGEST_PART})


class Peaks(nn.Module):
    """The peaks of all chains. `parts` are the sizes of the observation's parts, which are the first inputs."""

    heights: Tensor
    """The (chains, peaks) reward of a step at the top of each peak, in log-odds."""

    def __init__(self, parts: Sequence[int]) -> None:
        super().__init__()
        self.parts, self.axes = tuple(parts), max([NEIGHBOURS, *twin_parts(parts)])
        shape = CHAINS, PEAKS, BUMPS
        nothing = torch.full((*shape, _LARGEST_PART), NOTHING)
        empty = Bumps(nothing, nothing, torch.zeros(nothing.shape), torch.ones(shape), *torch.zeros(2, *shape))
        for name, column in empty._asdict().items():
            self.register_buffer(name, column.clone())
        self.register_buffer("heights", torch.zeros(CHAINS, PEAKS))

    @property
    def bumps(self) -> Bumps:
        """A view of the (chains, peaks, bumps) bumps."""
        return Bumps(*map(self.get_buffer, Bumps._fields)).narrowed(self.axes)

    def forward(self, inputs: Tensor) -> Tensor:
        """Returns each chain's (steps, chains) rewards for (steps, inputs) inputs."""
        bumps = self.bumps
        product = reduce(torch.mul, bumps.values(bumps.quantities(padded(inputs))).unbind(dim=2))
        return (self.heights[..., None] * product).sum(dim=1).T
