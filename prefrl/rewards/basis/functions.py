"""The basis functions of a step's inputs. They come in groups, each of which the prior can turn on or off."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn

from prefrl.compute.encoders import asinh
from prefrl.rewards.basis.peaks import CHAINS, PEAK, Peaks
from prefrl.rewards.batch import once

_REACH = 3.0
"""Beyond about this many deviations, an input grows only logarithmically."""
_CURVE_WAVES = 12
"""The number of cosines in the curve of one input."""
SURFACE_WAVES = 7
"""The number of cosines, the constant included, along each of a surface's two inputs."""
_RANDOM_WAVES = 128
"""The number of random Fourier features of all inputs together."""
_PRODUCTS = 256
"""The most products of an observation's number with an action's number."""
_NUMBERS_AT_ONCE = 1 << 17
"""A block of steps holds about this many input numbers, since each of them becomes about twenty functions."""
_NEAR_ZERO = (0.01, 0.1, 1.0)
"""The widths, in deviations, of the functions that single out an input's zero."""
_AXES = 3
"""The most neighbouring inputs that are taken for one vector."""


class Basis(nn.Module):
    """Standardises the inputs, and sums weighted basis functions of them.

    The first `levels` inputs are observations and actions. The others are the changes of the observations over the
    step, which get only lines and parabolas. After these `size` numbers comes one more, which is 1 if the step ends
    its episode. `docs/reward-learning.md` lists the families of functions. `parts` are the sizes of the
    observation's parts.
    """

    centre: Tensor
    spread: Tensor
    frequencies: Tensor
    phases: Tensor
    pairs: Tensor
    products: Tensor
    notch_squares: Tensor

    def __init__(self, levels: int, changes: int, max_pairs: int, parts: Sequence[int] = ()) -> None:
        super().__init__()
        self.peaks = Peaks(parts)
        self.levels, self.size = levels, levels + changes
        self.steps_at_once = max(_NUMBERS_AT_ONCE // (levels + 16), 1)
        self.register_buffer("centre", torch.zeros(self.size))
        self.register_buffer("spread", torch.ones(self.size))
        # Frequencies with heavy tails approximate a Matérn kernel (Rahimi and Recht 2007).
        tails = torch.randn(5, _RANDOM_WAVES).square().mean(dim=0).sqrt()
        self.register_buffer("frequencies", torch.randn(levels, _RANDOM_WAVES) / tails / (0.7 * math.sqrt(levels)))
        self.register_buffer("phases", 2 * math.pi * torch.rand(_RANDOM_WAVES))
        self.register_buffer("notch_squares", torch.tensor(_NEAR_ZERO).square(), persistent=False)
        self.register_buffer("pairs", torch.zeros(max_pairs, 2, dtype=torch.int64))
        products = torch.cartesian_prod(torch.arange(changes), torch.arange(changes, levels))
        self.register_buffer("products", products[torch.randperm(len(products))[:_PRODUCTS]])
        for name, values in self.expand(torch.zeros(1, 1, self.size + 1), torch.ones(1, 1), self.pairs).items():
            self.register_buffer(f"{name}_weights", torch.zeros(values.shape[1:]))

    def standardise_by(self, blocks: Iterable[Tensor]) -> None:
        """Takes the statistics from blocks of (steps, size) inputs. An input that is constant among them is ignored."""
        count, centre, variance = 0, self.centre.double() * 0, self.centre.double() * 0
        for block in blocks:
            (block_variance, mean), count = (
                torch.var_mean(block[:, :-1].double(), dim=0, correction=0),
                count + len(block),
            )
            share, shift = len(block) / count, mean - centre
            variance.lerp_(block_variance, share).add_(share * (1 - share) * shift.square())
            centre.add_(share * shift)
        spread = variance.sqrt()
        self.centre.copy_(centre)
        self.spread.copy_(torch.where(spread > 1e-7 * centre.abs() + 1e-30, spread, torch.inf))

    def expand(self, inputs: Tensor, weights: Tensor, pairs: Tensor) -> dict[str, Tensor]:
        """Returns, by family, the (fragments, groups, functions) sums over the steps of each fragment.

        `inputs` has the shape (fragments, steps, size), and `weights` (fragments, steps). `pairs` is (pairs, 2), and
        names the inputs of each surface.
        """
        per_step, waves = self._per_step(inputs)
        sums = {name: (weights[:, None] @ x.flatten(2)).view(len(x), *x.shape[2:]) for name, x in per_step.items()}
        used, places = pairs.unique(return_inverse=True)
        return sums | _surfaces(waves[:, :, used], weights, places)

    def surfaces(self, inputs: Tensor, weights: Tensor, pairs: Tensor) -> dict[str, Tensor]:
        """Returns what `expand` does for the surfaces alone."""
        used, places = pairs.unique(return_inverse=True)
        return _surfaces(
            _waves(_scores(inputs[..., used] - self.centre[used], self.spread[used]))[..., :SURFACE_WAVES],
            weights,
            places,
        )

    def set_weights(self, weights: Mapping[str, Tensor]) -> None:
        for name, values in weights.items():
            self.get_buffer(f"{name}_weights").copy_(values)

    def add(self, constant: Tensor) -> None:
        """Adds to every reward, through the first function of a surface, which is 1 everywhere."""
        self.get_buffer("surface_weights")[0, 0] += constant

    def forward(self, inputs: Tensor) -> Tensor:
        """Returns the (steps,) rewards of (steps, size) inputs."""
        if not torch.compiler.is_exporting() and len(inputs) > self.steps_at_once:
            return torch.cat([self._weighted(*self._side_by_side(block)) for block in inputs.split(self.steps_at_once)])
        return self._weighted(*once("basis functions", lambda: self._side_by_side(inputs)))

    def _side_by_side(self, inputs: Tensor) -> tuple[list[str], Tensor, Tensor]:
        """Returns the families' names, all their functions as (steps, functions), and the surfaces' factors."""
        per_step, waves = self._per_step(inputs)
        return list(per_step), torch.cat([x.flatten(1) for x in per_step.values()], dim=1), waves.transpose(0, 1)

    def _weighted(self, families: Sequence[str], functions: Tensor, waves: Tensor) -> Tensor:
        rewards = functions @ torch.cat([getattr(self, f"{name}_weights").flatten() for name in families])
        # A bilinear form spares building each surface's products.
        first, second = waves[self.pairs.T]
        forms = self.get_buffer("surface_weights").view(-1, SURFACE_WAVES, SURFACE_WAVES)
        return rewards + (first @ forms * second).sum(dim=0).sum(dim=1)

    def _per_step(self, inputs: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """Returns the (..., groups, functions) values of all families but the surfaces, and those surfaces' factors."""
        inputs, ends = inputs[..., :-1], inputs[..., -1:, None]
        scores = _scores(inputs - self.centre, self.spread)
        levels = scores[..., : self.levels]
        waves, orders = _waves(levels), torch.arange(_CURVE_WAVES + 1, device=inputs.device, dtype=inputs.dtype)
        squares = (inputs / self.spread)[..., : self.levels].square()
        seen, chosen = self.products.T
        changes = inputs[..., self.levels :]
        observed = slice(changes.shape[-1])
        earlier = inputs[..., observed] - changes
        before = _scores(earlier - self.centre[observed], self.spread[observed])
        notches = (1 + squares[..., None] / self.notch_squares).reciprocal()
        now, then = self._lengths(torch.stack([inputs[..., observed], earlier]))
        per_step = {
            "line": scores[..., None],
            "parabola": torch.stack([scores, scores.square()], dim=-1),
            "curve": waves[..., 1:] / orders[1:],
            "notch": notches,
            "length": self._lengths(inputs[..., : self.levels]),
            "approach": now - then,
            "effort": self._effort(inputs)[..., None, None],
            "stop": ends,
            "outcome": ends * torch.cat([levels[..., None], 2 * notches[..., 1:]], dim=-1),
            "field": (levels @ self.frequencies).add_(self.phases).cos_()[..., None, :],
            "response": (before[..., seen] * scores[..., chosen])[..., None, :],
            PEAK: self.peaks(inputs.flatten(0, -2)[:, : self.levels]).reshape(*inputs.shape[:-1], 1, CHAINS),
        }
        return per_step, waves[..., :SURFACE_WAVES]

    def _effort(self, inputs: Tensor) -> Tensor:
        """Returns the (...) squared length of the whole action, as a distance from its usual value."""
        actions = slice(sum(self.peaks.parts), self.levels)
        varies = self.spread[actions].isfinite()
        variances = torch.where(varies, self.spread[actions].square(), 0)
        excess = (inputs[..., actions].square() - self.centre[actions].square() - variances) * varies
        return _scores(excess.sum(dim=-1), variances.sum().clamp(min=1e-30))

    def _lengths(self, inputs: Tensor) -> Tensor:
        """Returns the (..., inputs, axes) lengths of the vectors that start at each of the first inputs."""
        count = inputs.shape[-1]
        varies = self.spread[:count].isfinite()
        usual = torch.where(varies, self.centre[:count].square() + self.spread[:count].square(), 0)
        return _scores((_running(inputs.square() * varies) + 1e-36).sqrt(), _running(usual).sqrt().clamp(min=1e-15))


def _running(values: Tensor) -> Tensor:
    """Returns, along a new last axis, the sum of each value with none, one and two of those after it."""
    count, padded = values.shape[-1], nn.functional.pad(values, (0, _AXES))
    return torch.stack([*accumulate(padded[..., axis : axis + count] for axis in range(_AXES))], dim=-1)


def _scores(offsets: Tensor, spread: Tensor) -> Tensor:
    return _REACH * asinh(offsets / (_REACH * spread))


def _waves(scores: Tensor) -> Tensor:
    places = (0.5 + 0.575 * torch.tanh(scores / 2)).clamp(0, 1)
    orders = torch.arange(_CURVE_WAVES + 1, device=scores.device, dtype=scores.dtype)
    return (places[..., None] * (math.pi * orders)).cos_()


def _surfaces(waves: Tensor, weights: Tensor, places: Tensor) -> dict[str, Tensor]:
    """Sums the surfaces of (fragments, steps, inputs, waves) `waves`. `places` names the two inputs of each."""
    factors = waves.flatten(2)
    products = ((factors * weights[..., None]).mT @ factors).view(len(waves), *waves.shape[2:] * 2)
    return {"surface": products.transpose(2, 3)[:, places[:, 0], places[:, 1]].flatten(2)}
