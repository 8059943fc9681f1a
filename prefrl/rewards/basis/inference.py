"""The posterior of the weights, by expectation propagation (Minka 2001).

A Gaussian *site* stands in for the likelihood of each answer. An answer bears on a few numbers, its rows: one gap for
a pair, three for a ranking of four. Its site covers them together. Refining it needs only values of the loss, so any
loss will do. That also yields the probability of the answer given all the others, which shows how often the teacher
errs, and where its thresholds lie. All is in double precision.
"""

from collections.abc import Sequence
from functools import cache
from itertools import groupby

import torch
from torch import Tensor

from prefrl.core import Comparison
from prefrl.feedback.likelihood import Form, Likelihood

_DAMPING = 0.6
"""The share of the way to its new value that a site moves in one sweep."""
_GRID = torch.linspace(-4.75, 4.75, 64, dtype=torch.float64)
"""The points, in standard deviations, at which the likelihood of an answer with one row is evaluated."""
_POINTS = 256
"""The number of points that each of the two proposals draws for an answer with several rows."""
_CALIBRATING = 16
"""The number of draws per answer from which the teacher's thresholds are learned."""
_NARROWEST = 0.02
"""In one sweep, an answer with several rows leaves at least this share of the variance in each direction."""


class _Line:
    """The sites of answers of one form, which have one row each."""

    def __init__(self, likelihood: Likelihood, form: Form, answers: list[Comparison], device: torch.device) -> None:
        self._likelihood, self._form, self._answers = likelihood, form, answers
        self.shift = torch.zeros(len(answers), form.rows, dtype=torch.float64, device=device)
        self._precision = self._root = self.shift[:, :, None].repeat(1, 1, form.rows)

    def rooted(self, values: Tensor) -> Tensor:
        return self._root[:, 0].to(values) * values

    def gram(self, columns: Tensor) -> Tensor:
        return columns.square().sum(dim=0)[:, None, None]

    def agreement(self) -> Tensor:
        return (self._weights * self._likelihood.agreement(self._answers, self._returns)).sum(dim=0)

    def refine(self, mean: Tensor, covariance: Tensor, calibrate: bool) -> None:
        """Updates the sites from the posterior's (answers, rows) mean and (answers, rows, rows) covariance."""
        variance = covariance[:, 0].clamp(min=1e-9)
        left_out = 1 / (1 / variance - self._precision[:, 0]).clamp(min=1e-9)
        centre, grid = left_out * (mean / variance - self.shift), _GRID.to(mean)[:, None, None]
        if calibrate:
            self._calibrate(centre + left_out.sqrt() * _normal_points(_CALIBRATING, 1).to(mean)[:, None])
        rows = centre + left_out.sqrt() * grid
        tilted = self._tilt(rows, -grid[..., 0].square() / 2)[..., None]
        new_mean = (tilted * rows).sum(dim=0)
        new_variance = (tilted * (rows - new_mean).square()).sum(dim=0).clamp(min=2e-3 * left_out)
        # An answer that may be a mistake can widen the posterior. Its site is then flat, and still moves the mean.
        precision = (1 / new_variance - 1 / left_out).clamp(min=0)
        self._move(precision[..., None], new_mean * (precision + 1 / left_out) - centre / left_out)
        self._root = self._precision.sqrt()

    def _calibrate(self, rows: Tensor) -> None:
        if self._likelihood.learns(self._form):
            self._likelihood.calibrate(self._answers, self._form.to_returns(rows))

    def _tilt(self, rows: Tensor, log_weights: Tensor) -> Tensor:
        """Returns the (points, answers) weights of (points, answers, rows) points once each answer is known."""
        self._returns, self._weights = self._form.to_returns(rows).float(), log_weights.softmax(dim=0)
        return (log_weights - self._likelihood.losses(self._answers, self._returns)).softmax(dim=0)

    def _move(self, precision: Tensor, shift: Tensor) -> None:
        self._precision, self.shift = self._precision.lerp(precision, _DAMPING), self.shift.lerp(shift, _DAMPING)


class _Block(_Line):
    """The sites of answers with several rows, whose moments come from importance sampling.

    Few points fit a surprising answer, so half of them are drawn from the posterior that has it already.
    """

    def rooted(self, values: Tensor) -> Tensor:
        return (self._root.to(values) @ values.unflatten(0, self.shift.shape)).flatten(0, 1)

    def gram(self, columns: Tensor) -> Tensor:
        by_answer = columns.T.unflatten(0, self.shift.shape)
        return by_answer @ by_answer.mT

    def refine(self, mean: Tensor, covariance: Tensor, calibrate: bool) -> None:
        # Where the posterior is a standard normal, the one that leaves the answer out has these variances along `axes`.
        variances, directions = torch.linalg.eigh(covariance)
        factor = directions * variances.clamp(min=1e-6).sqrt()[:, None]
        taken, axes = torch.linalg.eigh(factor.mT @ self._precision @ factor)
        widths = (1 - taken).clamp(min=1e-6).rsqrt()
        basis = factor @ axes * widths[:, None]  # It turns a standard normal into the one that leaves the answer out.
        offset = _times(basis.mT, self.shift - _times(self._precision, mean))
        centre, points = mean - _times(basis, offset), _normal_points(_POINTS, mean.shape[1]).to(mean)[:, None]
        if calibrate:
            self._calibrate(centre + _times(basis, _normal_points(_CALIBRATING, mean.shape[1]).to(mean)[:, None]))
        points = torch.cat([points.expand(-1, *mean.shape), offset + points / widths])
        odds = (widths.log() + (points.square() - ((points - offset) * widths).square()) / 2).sum(dim=2)
        tilted = self._tilt(centre + _times(basis, points), -torch.nn.functional.softplus(odds))[..., None]
        new_mean = (tilted * points).sum(dim=0)
        spread = torch.einsum("pad,pae->ade", tilted * (points - new_mean), points - new_mean)
        variances, directions = torch.linalg.eigh(spread)
        inverse = directions / variances.clamp(_NARROWEST, 1)[:, None] @ directions.mT
        back = torch.linalg.inv(basis)
        precision = back.mT @ inverse @ back - back.mT @ back
        self._move(precision, _times(back.mT @ inverse, new_mean) + _times(precision, centre))
        strengths, directions = torch.linalg.eigh(self._precision)
        self._root = directions * strengths.clamp(min=0).sqrt()[:, None] @ directions.mT


class Sites:
    """The sites of any answers. Their rows lie end to end, and answers of one form should be neighbours."""

    def __init__(self, likelihood: Likelihood, answers: Sequence[Comparison], device: torch.device) -> None:
        self._groups = [
            (_Line if form.rows == 1 else _Block)(likelihood, form, list(of_form), device)
            for form, of_form in groupby(answers, likelihood.form_of)
        ]
        self._sizes = [group.shift.numel() for group in self._groups]

    @property
    def shift(self) -> Tensor:
        return torch.cat([group.shift.flatten() for group in self._groups])

    def rooted(self, values: Tensor) -> Tensor:
        """Multiplies (rows,) or (rows, n) values by the symmetric square root of the sites' precision."""
        if values.ndim == 1:
            return self.rooted(values[:, None])[:, 0]
        if len(self._groups) == 1:
            return self._groups[0].rooted(values)
        return torch.cat([x.rooted(rows) for x, rows in zip(self._groups, values.split(self._sizes), strict=True)])

    def refine(self, mean: Tensor, columns: Tensor, prior: Tensor | None = None, calibrate: bool = True) -> None:
        """Updates all sites at once. The rows' posterior covariance is C'C for these columns, or `prior` less that."""
        places = torch.arange(len(mean), device=mean.device).split(self._sizes)
        for group, group_columns, rows in zip(self._groups, columns.split(self._sizes, dim=1), places, strict=True):
            rows, gram = rows.view_as(group.shift), group.gram(group_columns)
            group.refine(
                mean[rows], gram if prior is None else prior[rows[:, :, None], rows[:, None]] - gram, calibrate
            )

    def agreement(self) -> Tensor:
        """Returns each answer's probability given all the others, on the scale on which chance is a half."""
        return torch.cat([group.agreement() for group in self._groups])


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    return torch.einsum("ade,...ae->...ad", matrices, vectors)


@cache
def _normal_points(count: int, size: int) -> Tensor:
    """Returns (count, size) evenly spread points, whose mean is exactly 0 and whose covariance is the identity."""
    half = torch.special.ndtri(torch.quasirandom.SobolEngine(size, scramble=True, seed=0).draw(count // 2).double())
    points = torch.cat([half, -half])
    return torch.linalg.solve_triangular(torch.linalg.cholesky(points.T @ points / count), points.T, upper=False).T


class Posterior:
    """The posterior of the rows, for a (rows,) prior mean and a (rows, rows) covariance."""

    def __init__(self, sites: Sites, offset: Tensor, kernel: Tensor) -> None:
        factor = torch.linalg.cholesky(_identity(kernel) + sites.rooted(sites.rooted(kernel).T))
        self._kernel, self._factor, self._sites = kernel, factor, sites
        self.pull, self.log_evidence = self.given(offset)
        """The gradient of the log-evidence with respect to the prior mean, and the log-evidence up to a constant."""
        self.mean = offset + kernel @ self.pull

    def given(self, offset: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the pull and the log-evidence for another prior mean."""
        shift, rooted = self._sites.shift, self._sites.rooted
        residual = shift - rooted(rooted(offset))
        pull = residual - rooted(torch.cholesky_solve(rooted(self._kernel @ residual)[:, None], self._factor)[:, 0])
        fit = (shift + residual) @ offset + residual @ (self._kernel @ pull)
        return pull, fit / 2 - self._factor.diagonal().log().sum()

    def whiten(self, columns: Tensor) -> Tensor:
        """Returns W for (rows, n) columns C, so that W'W is C'(kernel + 1 / precision)^-1 C."""
        return torch.linalg.solve_triangular(self._factor.to(columns), self._sites.rooted(columns), upper=False)

    def refine_sites(self) -> None:
        self._sites.refine(self.mean, self.whiten(self._kernel), self._kernel)


def fit_weights(features: Tensor, offset: Tensor, sites: Sites, noise: Tensor, sweeps: int) -> tuple[Tensor, Tensor]:
    """Returns the (functions,) posterior mean of weights with a standard normal prior, and draws around it.

    `features` has the shape (rows, functions). Each column of the standard normal `noise`, of shape
    (functions, draws), becomes a draw's distance from the mean.
    """
    # With fewer rows than functions, the answers bear only on a subspace.
    span = _identity(features.T) if len(features) >= features.shape[1] else torch.linalg.qr(features.T).Q
    reduced = features if len(features) >= features.shape[1] else features @ span
    for sweep in range(sweeps + 1):
        rooted = sites.rooted(reduced)
        factor = torch.linalg.cholesky(_identity(reduced.T) + rooted.T @ rooted)
        mean = torch.cholesky_solve((reduced.T @ sites.shift - rooted.T @ sites.rooted(offset))[:, None], factor)[:, 0]
        if sweep < sweeps:
            columns = torch.linalg.solve_triangular(factor, reduced.T, upper=False)
            # The sites start flat, and the search's thresholds are better than those of the prior.
            sites.refine(offset + reduced @ mean, columns, calibrate=sweep > sweeps // 2)
    inside = span.T @ noise
    return span @ mean, noise + span @ (torch.linalg.solve_triangular(factor.T, inside, upper=True) - inside)


def within_sittings(values: Tensor, sittings: Tensor) -> Tensor:
    """Takes each sitting's mean off (rows, ...) values. The orthonormal (rows, sittings) columns mark the sittings."""
    if not sittings.shape[1]:
        return values
    columns = sittings.to(values)
    return values - torch.tensordot(columns, torch.tensordot(columns.T, values, dims=1), dims=1)


def _identity(like: Tensor) -> Tensor:
    return torch.eye(len(like), dtype=like.dtype, device=like.device)
