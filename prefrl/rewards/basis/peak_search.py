"""Draws peaks from their posterior, by Markov chains that weigh many candidates in each move.

A move replaces one bump by a draw from the prior, or shifts it a little (preconditioned Crank-Nicolson, Cotter et al.
2013). Each chain ignores one fold of the answers. Its forecasts for those show what the peaks are worth.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from prefrl.core import Comparison
from prefrl.feedback.likelihood import Form, Likelihood
from prefrl.rewards.basis.peaks import BUMPS, CHAINS, NEIGHBOURS, NOTHING, PEAKS, Bumps, Peaks, padded, twin_parts

FOLDS = 8
"""The number of folds of the answers."""
_KINDS = (0.5, 0.25, 0.05, 0.2)
"""The prior probabilities of an input, a difference, a vector, and the difference of two vectors."""
_ACTIONS = 0.3
"""The prior weight of an action beside that of an observation's number."""
_AT_ZERO = (0.3, 0.7)
"""The prior probabilities that the best value of a number, and that of a vector, is exactly 0."""
_POINTED = (0.15, 0.6)
"""The prior probabilities that the bump of a number, and that of a vector, is pointed."""
_RAMPS = 0.25
"""The prior probability that a number has a ramp in the place of a bump."""
_CENTRES = 1.6
"""The prior deviation of a centre, in deviations of its quantity. It reaches past the edge of what was labelled."""
_OFFSETS = 0.2
"""The prior deviation of the best offset between two vectors, in their usual distance."""
_WIDTH = (0.7, 0.7)
"""The median width, in deviations of the quantity, and the deviation of its logarithm."""
_STRENGTH = (4.0, 0.6)
"""The median size of the gaps that a peak makes between fragments, in log-odds, and the deviation of its logarithm."""
_FAINTEST = 0.01
"""A peak counts as making gaps of at least this share of its height, which bounds how high an unseen top can be."""
_EMPTY = (1.0, 8.0)
"""The prior odds that a bump is empty, if its peak has other bumps and if it has none."""
_DRAWN = 512
"""The number of bumps that a sweep draws from the prior."""
_WEIGHED = 12
"""The number of candidates whose likelihood a chain works out in one move."""
_SHIFTS = (0.03, 0.5)
"""The smallest and the largest shift, in deviations of the prior."""


class Prior:
    """Says which quantities are likely to matter, from nothing but the (inputs, steps) values of the labelled steps.

    Two inputs are likely to be compared if they vary alike, and two vectors if they lie in the same region.
    """

    def __init__(self, inputs: Tensor, parts: Sequence[int], axes: int, rng: np.random.Generator) -> None:
        self._rng, self._axes, self._inputs = rng, axes, inputs
        self._means, self._covariance = inputs.double().mean(dim=1), inputs.double().cov(correction=0)
        means, covariance = self._means.numpy(force=True)[:-1], self._covariance.numpy(force=True)[:-1, :-1]
        variances = np.where(covariance.diagonal() > 1e-12 * means**2, covariance.diagonal(), 0)
        both = variances[:, None] + variances
        self._differ = both - 2 * covariance > 1e-9 * both + 1e-24
        """Whether the difference of two inputs varies. A bump on a constant would forbid all that is new in it."""
        places, observed = np.arange(len(means)), sum(parts)
        first, second = np.triu_indices(observed, 1)
        starts, sizes = self._vectors(parts, len(means))
        sums = np.r_[0, variances.cumsum()]
        kinds = [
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
        centre = like(~at_zero[:, None] & (axes < sizes))
        slope = self._rng.choice([0, 1, -1], count, p=[1 - _RAMPS, _RAMPS / 2, _RAMPS / 2]) * (1 - is_vector)
        first, second = (like(x, dtype=torch.int64) for x in places)
        bumps = Bumps(first, second, centre, like(np.ones(count)), like(pointed), like(slope))
        return self.shifted(bumps, like(1.0))

    def shifted(self, bumps: Bumps, shift: Tensor) -> Bumps:
        """Moves the centres and the widths in a way that keeps the prior. A `shift` of 1 draws them anew."""
        first, second, covariance = bumps.first, bumps.second, self._covariance
        means = (self._means[first] - self._means[second]).float()
        variances = (covariance[first, first] + covariance[second, second] - 2 * covariance[first, second]).float()
        variances = variances.clamp(min=0) + 1e-12 * means.square() + 1e-24
        # Two vectors are compared near no offset, however far apart they have been.
        related = second[..., 1:2] != NOTHING
        size = (variances + related * means.square()).sum(dim=-1).sqrt()
        deviations = torch.where(related, _OFFSETS * size[..., None], _CENTRES * variances.sqrt())
        centre = _shifted(bumps.centre, means * ~related, deviations, shift[..., None], self._rng)
        width = _shifted(bumps.width.log(), (_WIDTH[0] * size).log(), _WIDTH[1], shift, self._rng).exp()
        return bumps._replace(centre=centre * (bumps.centre != 0), width=width)


def _alike(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns 1 for equal variances, and less the more they differ."""
    return 4 * first * second / ((first + second) ** 2 + 1e-300)


def _shifted(
    values: Tensor, mean: Tensor | float, deviation: Tensor | float, shift: Tensor, rng: np.random.Generator
) -> Tensor:
    noise = values.new_tensor(rng.standard_normal(values.shape))
    return mean + (1 - shift.square()).sqrt() * (values - mean) + shift * deviation * noise


def ignored_by_chains(folds: Tensor) -> Tensor:
    """Returns whether each chain ignores the answers of these (answers,) folds, as (answers, chains)."""
    return folds[:, None] == torch.arange(CHAINS, device=folds.device) % FOLDS


class PeakSearch:
    """Moves the chains of `peaks` on, given `answers` that are sorted by their form, and the `folds` that they are in.

    `inputs` are some (fragments, steps, inputs) steps of each fragment, and `lengths` the (fragments,) numbers of steps
    that these stand for.
    """

    def __init__(
        self,
        peaks: Peaks,
        likelihood: Likelihood,
        answers: Sequence[Comparison],
        *,
        folds: Tensor,
        inputs: Tensor,
        lengths: Tensor,
        rng: np.random.Generator,
    ) -> None:
        self._peaks, self._bumps, self._rng = peaks, peaks.bumps, rng
        self._likelihood, self._answers = likelihood, likelihood.by_form(answers)
        self._inputs, self._shape, self._lengths = padded(inputs.flatten(0, 1)), inputs.shape[:2], lengths
        self._prior = Prior(self._inputs, peaks.parts, peaks.axes, rng)
        self._chains, self._heeded = torch.arange(CHAINS, device=inputs.device), ~ignored_by_chains(folds).T
        self._values = self._bumps.values(self._bumps.quantities(self._inputs))
        self._returns, sizes = self._unit_returns(self._means(self._values.prod(dim=2)))
        self._strengths = torch.where(peaks.heights > 0, peaks.heights * sizes, _STRENGTH[0])

    def run(self, sweeps: int) -> None:
        if self._prior.is_empty:
            return
        for _ in range(sweeps):
            for form, answers, returns in self._by_form((self._strengths[..., None] * self._returns).sum(dim=1)):
                if self._likelihood.learns(form):
                    self._likelihood.calibrate(answers, returns)
            drawn = self._prior.draw(_DRAWN)
            table = self._table(drawn)
            for peak in range(PEAKS):
                for bump in self._rng.permutation(BUMPS)[:2].tolist():
                    self._replace(peak, bump, drawn, table)
                for _ in range(2):
                    self._shift(peak)
        sizes = self._unit_returns(self._means(self._values.prod(dim=2)))[1]
        self._peaks.heights.copy_(self._strengths / sizes * self._used().any(dim=2))

    def _by_form(self, returns: Tensor) -> Iterator[tuple[Form, list[Comparison], Tensor]]:
        """Splits (draws, fragments) returns into (draws, answers, clips) for each form."""
        sizes = [len(answers) * form.clips for form, answers in self._answers.items()]
        for (form, answers), part in zip(self._answers.items(), returns.split(sizes, dim=1), strict=True):
            yield form, answers, part.unflatten(1, (-1, form.clips))

    def _used(self) -> Tensor:
        return self._bumps.first[..., 0] != NOTHING

    def _table(self, drawn: Bumps) -> Tensor:
        """Returns the (fragments, steps, bumps) values. They are worked out in blocks that stay in the cache."""
        blocks = []
        for start in range(0, _DRAWN, 32):
            block = drawn.at(slice(start, start + 32))
            block = block.narrowed(int((block.first[-1] != NOTHING).sum()))
            blocks.append(block.values(block.quantities(self._inputs)))
        return torch.cat([block.T for block in blocks], dim=1).view(*self._shape, -1)

    def _means(self, values: Tensor) -> Tensor:
        return values.unflatten(-1, self._shape).mean(dim=-1)

    def _unit_returns(self, means: Tensor) -> tuple[Tensor, Tensor]:
        """Returns (..., fragments) returns whose gaps have the size 1, and the size that they had."""
        returns = (means - means.mean(dim=-1, keepdim=True)) * self._lengths
        sizes = (2 * returns.square().mean(dim=-1)).sqrt().clamp(min=_FAINTEST * float(self._lengths.mean()))
        return returns / sizes[..., None], sizes

    def _others(self, peak: int, bump: Tensor | int) -> tuple[Tensor, Tensor]:
        """Returns the (chains, steps) product of the peak's other bumps, and the other peaks' returns."""
        values = self._values[:, peak]
        product = math.prod(values[self._chains, (bump + step) % BUMPS] for step in range(1, BUMPS))
        returns = self._strengths[..., None] * self._returns
        return product, returns.sum(dim=1) - returns[:, peak]

    def _log_likelihood(self, returns: Tensor) -> Tensor:
        """Takes (chains, candidates, fragments) returns."""
        losses = [self._likelihood.losses(answers, part) for _, answers, part in self._by_form(returns.flatten(0, 1))]
        return -(torch.cat(losses, dim=1).unflatten(0, returns.shape[:2]) * self._heeded[:, None]).sum(dim=2)

    def _choose(self, log_p: Tensor) -> Tensor:
        return (log_p + log_p.new_tensor(self._rng.gumbel(size=log_p.shape))).argmax(dim=1)

    def _replace(self, peak: int, bump: int, drawn: Bumps, table: Tensor) -> None:
        product, rest = self._others(peak, bump)
        steps = self._shape[1]
        sums = product.view(CHAINS, *self._shape).transpose(0, 1).contiguous() @ table
        # Only the candidates that agree best with the answers have a likelihood worth working out.
        with torch.enable_grad():
            probe = rest[:, None].requires_grad_()
            (pull,) = torch.autograd.grad(self._log_likelihood(probe).sum(), probe)
        sums -= sums.mean(dim=0)
        agreement = ((pull * self._lengths) @ sums.transpose(0, 1))[:, 0]
        sizes = sums.square().mean(dim=0).sqrt().clamp(min=_FAINTEST * steps / 2)
        best = (agreement / sizes).topk(_WEIGHED - 2).indices
        returns = self._unit_returns(sums.permute(1, 2, 0)[self._chains[:, None], best] / steps)[0]
        without = self._unit_returns(self._means(product))[0]
        options = torch.cat([self._returns[:, peak, None], without[:, None], returns], dim=1)
        log_p = self._log_likelihood(rest[:, None] + self._strengths[:, peak, None, None] * options)
        used = self._used()[:, peak]
        is_alone = used.sum(dim=1) == used[:, bump]
        log_p[:, 0] += used[:, bump].float().log()
        log_p[:, 1] += (torch.where(is_alone, _EMPTY[1], _EMPTY[0]) * _DRAWN).log()
        choice = self._choose(log_p)
        self._returns[:, peak] = options[self._chains, choice]
        new, emptied = self._chains[choice > 1], self._chains[choice == 1]
        taken = best[new, choice[new] - 2]
        self._set((new, peak, bump), drawn.at(taken), table.flatten(0, 1)[:, taken].T)
        self._set((emptied, peak, bump), (NOTHING, NOTHING, 0.0, 1.0, 0.0, 0.0), 1.0)

    def _shift(self, peak: int) -> None:
        """Shifts one of the peak's bumps, and its strength. The candidates lie around a point near the present one."""
        bump = self._choose(100 * self._used()[:, peak].float())
        product, rest = self._others(peak, bump)
        place, many = (self._chains, peak, bump), (self._chains[:, None].expand(-1, _WEIGHED), 0)
        present, strength = self._bumps.at(place).at((slice(None), None)), self._strengths[:, peak, None].log()
        shift = strength.new_tensor(np.exp(self._rng.uniform(*np.log(_SHIFTS), (CHAINS, 1))))
        bumps = self._prior.shifted(self._prior.shifted(present, shift).at(many), shift)
        strengths = strength
        for index in (slice(None), many):
            strengths = _shifted(strengths[index], math.log(_STRENGTH[0]), _STRENGTH[1], shift, self._rng)
        for column, kept in zip((*bumps, strengths), (*present, strength), strict=True):
            column[:, :1] = kept
        values = bumps.values(present.quantities(self._inputs))
        returns = self._unit_returns(self._means(values * product[:, None]))[0]
        chosen = self._chains, self._choose(self._log_likelihood(rest[:, None] + strengths.exp()[..., None] * returns))
        self._returns[:, peak], self._strengths[:, peak] = returns[chosen], strengths[chosen].exp()
        self._set(place, bumps.at(chosen), values[chosen])

    def _set(self, place: tuple[Tensor | int, ...], bumps: Sequence[Tensor | float], values: Tensor | float) -> None:
        for column, new in zip((*self._bumps, self._values), (*bumps, values), strict=True):
            column[place] = new
