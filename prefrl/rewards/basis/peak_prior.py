"""The prior of a bump: which quantity it reads, where its centre lies, and how wide it is."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from prefrl.rewards.basis.peaks import NEIGHBOURS, NOTHING, Bumps, twin_parts

_KINDS = (0.5, 0.25, 0.05, 0.2)
"""The prior probabilities of an input, a difference, a vector, and the difference of two vectors."""
_ACTIONS = 0.3
"""The prior weight of an action beside that of an observation's number."""
_AT_ZERO = (0.3, 0.7)
"""The prior probabilities that the best value of a number, and that of a vector, is exactly 0."""
_POINTED = (0.15, 0.6)
"""The prior probabilities that the bump of a number, and that of a vector, is pointed."""
_RAMPS = 0.3
"""The prior probability that a number has a ramp in the place of a bump."""
_STRAIGHT = (0.5, 8.0)
"""The prior probability that a ramp is straight, and how many deviations before the labelled values it then begins.

An agent exploits the least bend in a taste that has none, as a swimmer does that thrashes on the spot.
"""
_CENTRES = 1.6
"""The prior deviation of a centre, in deviations of its quantity. It reaches past the edge of what was labelled."""
_OFFSETS = 0.2
"""The prior deviation of the best offset between two vectors, in their usual distance."""
_WIDTH = (0.7, 0.7)
"""The median width, in deviations of the quantity, and the deviation of its logarithm."""
_NARROWING = (0.7, 0.01)
"""Near the latest play, a deviation shrinks by this power of the share left of it, and the least such share."""


class Prior:
    """Says which quantities are likely to matter, from nothing but the (inputs, steps) values of the labelled steps.

    Two inputs are likely to be compared if they vary alike, and two vectors if they lie in the same region.

    Random play may swing an input a hundred times as far as a taste is wide. Half of the bumps, though no ramps, are
    therefore drawn near the steps that `latest` picks, at about their scale. Later shifts follow the wide prior.
    """

    def __init__(
        self, inputs: Tensor, latest: Tensor, parts: Sequence[int], axes: int, rng: np.random.Generator
    ) -> None:
        self._rng, self._axes, self._inputs = rng, axes, inputs
        self._means, self._covariances = _moments(inputs.double(), inputs[:, latest].double())
        means, covariance = self._means[0, :-1].numpy(force=True), self._covariances[0, :-1, :-1].numpy(force=True)
        variances = np.where(covariance.diagonal() > 1e-12 * means**2, covariance.diagonal(), 0)
        both = variances[:, None] + variances
        self._differ = both - 2 * covariance > 1e-9 * both + 1e-24
        """Whether the difference of two inputs varies. A bump on a constant would forbid all that is new in it."""
        places, observed = np.arange(len(means)), sum(parts)
        first, second = np.triu_indices(observed, 1)
        starts, sizes = self._vectors(parts, len(means))
        sums = np.r_[0, variances.cumsum()]
        kinds: list[tuple[Any, ...]] = [
            (places, NOTHING, 1, (variances > 0) * np.where(places < observed, 1, _ACTIONS)),
            (first, second, 1, _alike(variances[first], variances[second]) * self._differ[first, second]),
            (starts, NOTHING, sizes, sums[starts + sizes] > sums[starts]),
            self._vector_pairs(parts, means, variances),
        ]
        tables = [np.stack(np.broadcast_arrays(*kind[:3]), axis=1) for kind in kinds]
        weights = [share * x / max(x.sum(), 1e-30) for share, (*_, x) in zip(_KINDS, kinds, strict=True)]
        self._table, self._weights = np.concatenate(tables), np.concatenate(weights)

    @property
    def is_empty(self) -> bool:
        return not self._weights.any()

    @staticmethod
    def _vectors(parts: Sequence[int], inputs: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the starts and the sizes of the vectors, none of which spans two parts."""
        ends = [*accumulate(parts), inputs]
        vectors = [
            (start, size)
            for begin, end in zip([0, *ends], ends, strict=False)
            for size in sorted({*range(2, NEIGHBOURS + 1), *{end - begin} & {*twin_parts(parts)} - {1}})
            for start in range(begin, end - size + 1)
        ]
        starts, sizes = np.array(vectors, int).reshape(-1, 2).T
        return starts, sizes

    def _vector_pairs(self, parts: Sequence[int], means: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, ...]:
        starts, sizes = self._vectors(parts, sum(parts))
        one, other = np.nonzero((sizes[:, None] == sizes) & ((starts + sizes)[:, None] <= starts))
        used = np.arange(self._axes) < sizes[one, None]
        first, second = ((starts[x, None] + np.arange(self._axes)) * used for x in (one, other))
        squares = means**2 + variances
        apart = ((means[first] - means[second]) ** 2 * used).sum(axis=1)
        varying = ((variances[first] + variances[second]) * used).sum(axis=1)
        weights = np.where(used, _alike(squares[first], squares[second]), 1).prod(axis=1) ** (NEIGHBOURS / sizes[one])
        weights *= varying / (varying + apart + 1e-30) * sizes[one] ** 2
        differ = (self._differ[first, second] & used).any(axis=1)
        edges = [0, *accumulate(parts)]
        whole = np.isin(starts, edges) & np.isin(starts + sizes, edges)
        twins = whole[one] & whole[other]
        weights += twins * (weights.sum() + 1) / max(twins.sum(), 1)  # A Dict's whole parts get half of the prior.
        return starts[one], starts[other], sizes[one], weights * differ

    def draw(self, count: int) -> Bumps:
        """Returns so many bumps, those of single numbers first."""
        rows = self._table[self._rng.choice(len(self._table), count, p=self._weights / self._weights.sum())]
        first, second, sizes = rows[rows[:, 2].argsort(kind="stable")].T[..., None]
        axes, is_vector = np.arange(self._axes), (sizes[:, 0] > 1).astype(int)
        places = (np.where((axes < sizes) & (x != NOTHING), x + axes, NOTHING) for x in (first, second))
        at_zero, pointed = (self._rng.random(count) < np.take(x, is_vector) for x in (_AT_ZERO, _POINTED))
        like = self._inputs.new_tensor
        slope = self._rng.choice([0, 1, -1], count, p=[1 - _RAMPS, _RAMPS / 2, _RAMPS / 2]) * (1 - is_vector)
        pointed = np.where(slope, self._rng.random(count) < _STRAIGHT[0], pointed)
        centre = like((~at_zero | (pointed & (slope != 0)))[:, None] & (axes < sizes))
        first, second = (like(x, dtype=torch.int64) for x in places)
        bumps = Bumps(first, second, centre, like(np.ones(count)), like(pointed), like(slope))
        near = like(np.arange(count) % 2 * (slope == 0), dtype=torch.int64)
        return self.shifted(bumps, like(1.0), near[:, None])

    def shifted(self, bumps: Bumps, shift: Tensor, near: Tensor | int = 0) -> Bumps:
        """Moves the centres and the widths in a way that keeps the prior. A `shift` of 1 draws them anew.

        Where `near` is 1, that is the prior near the latest steps.
        """
        first, second, both = bumps.first, bumps.second, self._covariances
        means = (self._means[near, first] - self._means[near, second]).float()
        variances = (both[near, first, first] + both[near, second, second] - 2 * both[near, first, second]).float()
        variances = variances.clamp(min=0) + 1e-12 * means.square() + 1e-24
        # Two vectors are compared near no offset, however far apart they have been.
        related = second[..., 1:2] != NOTHING
        size = (variances + related * means.square()).sum(dim=-1).sqrt()
        deviations = torch.where(related, _OFFSETS * size[..., None], _CENTRES * variances.sqrt())
        behind = _STRAIGHT[1] * (bumps.slope * bumps.pointed * size)[..., None]
        centre = shifted_normal(bumps.centre, means * ~related - behind, deviations, shift[..., None], self._rng)
        width = shifted_normal(bumps.width.log(), (_WIDTH[0] * size).log(), _WIDTH[1], shift, self._rng).exp()
        return bumps._replace(centre=centre * (bumps.centre != 0), width=width)


def _moments(inputs: Tensor, latest: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the (2, inputs) means and the (2, inputs, inputs) covariances: of all steps, and near the latest."""
    means, covariance = inputs.mean(dim=1), inputs.cov(correction=0)
    ratios = latest.std(dim=1, correction=0) / covariance.diagonal().sqrt().clamp(min=1e-30)
    factors = ratios.clamp(_NARROWING[1], 1) ** _NARROWING[0]
    near = latest.mean(dim=1).lerp(means, factors), covariance * factors * factors[:, None]
    return torch.stack([means, near[0]]), torch.stack([covariance, near[1]])


def _alike(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns 1 for equal variances, and less the more they differ."""
    return 4 * first * second / ((first + second) ** 2 + 1e-300)


def shifted_normal(
    values: Tensor, mean: Tensor | float, deviation: Tensor | float, shift: Tensor, rng: np.random.Generator
) -> Tensor:
    """Moves values in a way that keeps their normal prior (preconditioned Crank-Nicolson, Cotter et al. 2013)."""
    noise = values.new_tensor(rng.standard_normal(values.shape))
    return mean + (1 - shift.square()).sqrt() * (values - mean) + shift * deviation * noise
