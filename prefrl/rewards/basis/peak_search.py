"""Draws peaks from their posterior, by Markov chains that weigh many candidates in each move.

A move replaces one bump by a draw from the prior, or shifts it a little. Each chain ignores one fold of the answers.
Its forecasts for those show what the peaks are worth, and what they leave to the other basis functions.
"""

import math
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from prefrl.core import Comparison
from prefrl.feedback.likelihood import Form, Likelihood
from prefrl.rewards.basis.inference import within_sittings
from prefrl.rewards.basis.peak_prior import Prior, shifted_normal
from prefrl.rewards.basis.peaks import BUMPS, CHAINS, NOTHING, PEAKS, Bumps, Peaks, padded

_FOLDS = 8
"""The number of folds of the answers."""
_LATEST = 3
"""One in so many of the labelled steps counts as the latest play."""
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


def ignored_by_chains(places: Tensor) -> Tensor:
    """Returns whether each chain ignores the answers with these places in the order of asking, as (answers, chains)."""
    return places[:, None] % _FOLDS == torch.arange(CHAINS, device=places.device) % _FOLDS


class PeakSearch:
    """Moves the chains of `peaks` on, given `answers` that are sorted by their form, and their `places` when asked.

    `inputs` are some (fragments, steps, inputs) steps of each fragment, and `lengths` the (fragments,) numbers of steps
    that these stand for. `sittings` are the columns that `within_sittings` takes, with a row for each fragment.
    """

    def __init__(
        self,
        peaks: Peaks,
        likelihood: Likelihood,
        answers: Sequence[Comparison],
        *,
        places: Tensor,
        inputs: Tensor,
        lengths: Tensor,
        sittings: Tensor,
        rng: np.random.Generator,
    ) -> None:
        self._peaks, self._bumps, self._rng = peaks, peaks.bumps, rng
        self._likelihood, self._answers = likelihood, likelihood.by_form(answers)
        self._inputs, self._shape, self._lengths = padded(inputs.flatten(0, 1)), inputs.shape[:2], lengths
        self._sittings = sittings
        asked = places.repeat_interleave(places.new_tensor([len(c.query.fragments) * self._shape[1] for c in answers]))
        latest = asked.argsort(stable=True)[-len(asked) // _LATEST :]
        self._prior = Prior(self._inputs, latest, peaks.parts, peaks.axes, rng)
        self._chains, self._heeded = torch.arange(CHAINS, device=inputs.device), ~ignored_by_chains(places).T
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
        returns = within_sittings(returns.movedim(-1, 0), self._sittings).movedim(0, -1)
        sizes = (2 * returns.square().mean(dim=-1)).sqrt().clamp(min=_FAINTEST * float(self._lengths.mean()))
        return returns / sizes[..., None], sizes

    def _others(self, peak: int, bump: Tensor | int) -> tuple[Tensor, Tensor]:
        """Returns the (chains, steps) product of the peak's other bumps, and the other peaks' returns."""
        values = self._values[:, peak]
        product = reduce(torch.mul, (values[self._chains, (bump + step) % BUMPS] for step in range(1, BUMPS)))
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
        shift = strength.new_tensor(np.exp(np.interp(self._rng.random((CHAINS, 1)), (0, 1), np.log(_SHIFTS))))
        bumps = self._prior.shifted(self._prior.shifted(present, shift).at(many), shift)
        strengths = strength
        for index in (slice(None), many):
            strengths = shifted_normal(strengths[index], math.log(_STRENGTH[0]), _STRENGTH[1], shift, self._rng)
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
