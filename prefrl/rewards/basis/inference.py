"""The posterior under the sites of `sites.py`, for a Gaussian prior on the rows or on the weights behind them."""

import torch
from torch import Tensor

from prefrl.rewards.basis.sites import Sites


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


def _identity(like: Tensor) -> Tensor:
    return torch.eye(len(like), dtype=like.dtype, device=like.device)
