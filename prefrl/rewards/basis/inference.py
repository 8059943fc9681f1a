"""Expectation propagation (Minka 2001) for a Gaussian prior on the gaps between the returns of two fragments.

Each answer's likelihood is stood in for by a Gaussian *site*. Refining a site needs only values of the loss, so any
loss will do. It also yields each answer's probability given all the others, which shows the teacher's errors.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from prefrl.feedback.losses import Loss

_NODES, _NODE_WEIGHTS = (torch.tensor(x) for x in np.polynomial.hermite_e.hermegauss(48))
_DAMPING = 0.6


@dataclass
class Sites:
    """The sites of (pairs,) answers, in double precision."""

    loss: Loss
    p_first: Tensor

    def __post_init__(self) -> None:
        self.precision = self.shift = torch.zeros_like(self.p_first)
        self.forecasts = torch.full_like(self.p_first, 0.5)
        """For each pair, the probability that the first is better, given all answers but its own."""

    def refine(self, mean: Tensor, variance: Tensor) -> None:
        """Updates all sites at once, from the present posterior of the gaps."""
        variance = variance.clamp(min=1e-9)
        left_out = 1 / (1 / variance - self.precision).clamp(min=1e-9)
        centre = left_out * (mean / variance - self.shift)
        gaps = centre[:, None] + left_out.sqrt()[:, None] * _NODES.to(mean)
        prior = _NODE_WEIGHTS.to(mean) / _NODE_WEIGHTS.sum()
        self.forecasts = gaps.sigmoid() @ prior
        halves, labels = (gaps / 2).flatten().float(), self.p_first.repeat_interleave(len(_NODES)).float()
        tilted = (prior.log() - self.loss(halves, -halves, labels).view_as(gaps)).softmax(dim=1)
        new_mean = (tilted * gaps).sum(dim=1)
        new_variance = (tilted * (gaps - new_mean[:, None]).square()).sum(dim=1).clamp(min=1e-3 * left_out)
        # An answer that may be a flip can widen the posterior. Its site is then flat, and still moves the mean.
        precision = (1 / new_variance - 1 / left_out).clamp(min=0)
        shift = new_mean * (precision + 1 / left_out) - centre / left_out
        self.precision, self.shift = self.precision.lerp(precision, _DAMPING), self.shift.lerp(shift, _DAMPING)


class Posterior:
    """The posterior of the gaps under the sites, for a (pairs,) prior mean and a (pairs, pairs) covariance."""

    def __init__(self, sites: Sites, offset: Tensor, kernel: Tensor) -> None:
        root = sites.precision.sqrt()
        factor = torch.linalg.cholesky(_identity(kernel) + root[:, None] * kernel * root)
        self._kernel, self._factor, self._root, self._sites = kernel, factor, root, sites
        self.pull, self.log_evidence = self.given(offset)
        """The gradient of the log-evidence with respect to the prior mean, and the log-evidence up to a constant."""
        self.mean = offset + kernel @ self.pull

    def given(self, offset: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the pull and the log-evidence for another prior mean."""
        sites, root = self._sites, self._root
        residual = sites.shift - sites.precision * offset
        pull = residual - root * torch.cholesky_solve((root * (self._kernel @ residual))[:, None], self._factor)[:, 0]
        fit = (sites.shift + residual) @ offset + residual @ (self._kernel @ pull)
        return pull, fit / 2 - self._factor.diagonal().log().sum()

    def whiten(self, columns: Tensor) -> Tensor:
        """Returns W for (pairs, n) columns C, so that W'W is C'(kernel + 1 / precision)^-1 C."""
        factor, root = self._factor.to(columns), self._root.to(columns)
        return torch.linalg.solve_triangular(factor, root[:, None] * columns, upper=False)

    def variance(self) -> Tensor:
        return self._kernel.diagonal() - self.whiten(self._kernel).square().sum(dim=0)


def fit_weights(features: Tensor, offset: Tensor, sites: Sites, noise: Tensor, sweeps: int) -> tuple[Tensor, Tensor]:
    """Returns the (functions,) posterior mean of weights with a standard normal prior, and draws around it.

    `features` has the shape (pairs, functions). Each column of the standard normal `noise`, of shape
    (functions, draws), becomes a draw's distance from the mean.
    """
    # With fewer pairs than functions, the answers bear only on a subspace.
    span = _identity(features.T) if len(features) >= features.shape[1] else torch.linalg.qr(features.T).Q
    reduced = features if len(features) >= features.shape[1] else features @ span
    for sweep in range(sweeps + 1):
        factor = torch.linalg.cholesky(_identity(reduced.T) + reduced.T @ (sites.precision[:, None] * reduced))
        mean = torch.cholesky_solve((reduced.T @ (sites.shift - sites.precision * offset))[:, None], factor)[:, 0]
        if sweep < sweeps:
            variance = torch.linalg.solve_triangular(factor, reduced.T, upper=False).square_().sum(dim=0)
            sites.refine(offset + reduced @ mean, variance)
    inside = span.T @ noise
    return span @ mean, noise + span @ (torch.linalg.solve_triangular(factor.T, inside, upper=True) - inside)


def _identity(like: Tensor) -> Tensor:
    return torch.eye(len(like), dtype=like.dtype, device=like.device)
