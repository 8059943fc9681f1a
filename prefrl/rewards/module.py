"""A reward model as a torch module, for code that plans through it or exports it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from prefrl.errors import UsageError
from prefrl.rewards.batch import INPUTS, sharing, takes_endings


def given_endings(terminated: Any, knows_endings: bool, otherwise: Any) -> Any:
    """Returns the caller's `terminated`. Only for a model that knows of no endings may it be left out."""
    if terminated is None and knows_endings:
        raise UsageError(
            "This reward model has learned what the end of an episode is worth, so it needs a fourth argument, "
            "`terminated`, which says for each step whether the episode ends there by itself."
        )
    return otherwise if terminated is None else terminated


class RewardModule(nn.Module):
    """Gives the (steps,) rewards of batches of transitions, with gradients. Its own weights are frozen."""

    origins: Tensor
    gains: Tensor

    def __init__(
        self,
        networks: nn.ModuleList,
        origins: Tensor,
        gains: Tensor,
        knows_endings: bool,
        add_features: Callable[[Any], Any] | None,
    ) -> None:
        super().__init__()
        self.knows_endings, self._add_features = knows_endings, add_features
        self.networks = networks.requires_grad_(False).eval()
        self.register_buffer("origins", origins.float())
        self.register_buffer("gains", gains.float())

    def forward(self, obs: Any, action: Tensor, next_obs: Any, terminated: Tensor | None = None) -> Tensor:
        return self.members(obs, action, next_obs, terminated).mean(dim=0)

    def spread(self, obs: Any, action: Tensor, next_obs: Any, terminated: Tensor | None = None) -> Tensor:
        """Returns the (steps,) deviation among the members, which is large where the labels leave the reward open."""
        return self.members(obs, action, next_obs, terminated).std(dim=0, correction=0)

    def members(self, obs: Any, action: Tensor, next_obs: Any, terminated: Tensor | None = None) -> Tensor:
        """Returns each member's rewards, as (members, steps)."""
        first, ends = self.networks[0], action.new_zeros(action.shape[0], dtype=torch.int64)
        given = zip(INPUTS, (obs, action, next_obs), strict=True)
        inputs = [_usual(x) if name in getattr(first, "inputs", INPUTS) else None for name, x in given]
        if self._add_features:
            inputs[::2] = [x if x is None else self._add_features(x) for x in inputs[::2]]
        terminated = given_endings(terminated, self.knows_endings, otherwise=0)
        further = {"terminated": ends + terminated} if takes_endings(first) else {}
        with sharing({}):
            outputs = [network(*inputs, **further) for network in self.networks]
        return (torch.stack([output.reshape(-1) for output in outputs]) - self.origins) * self.gains

    def train(self, mode: bool = True) -> "RewardModule":
        """Stays as it is, since a network in training mode is another function."""
        return self


def _usual(values: Any) -> Any:
    if isinstance(values, dict):
        return {key: _usual(part) for key, part in values.items()}
    return values if values.dtype == torch.uint8 else values.float() if values.is_floating_point() else values.long()
