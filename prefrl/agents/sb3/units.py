"""Lets a stable-baselines3 policy learn whatever the units of its observations and actions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy, MultiInputActorCriticPolicy
from torch import Tensor, nn

from prefrl.compute.encoders import Encoder, Standardised, observe
from prefrl.core import Trajectory

_ORDINARY_REACH = (0.25, 4.0)


def standardise_by(model: BaseAlgorithm, played: Sequence[Trajectory]) -> None:
    """Adds this play to the statistics of the policy's encoders, if they keep any."""
    for encoder in model.policy.modules():
        if isinstance(encoder, Encoder):
            observe(encoder, [x.observations for x in played])


def freeze_statistics(model: BaseAlgorithm) -> None:
    for part in model.policy.modules():
        if isinstance(part, Standardised):
            part.freeze()


def needs_scaling(space: Space) -> bool:
    """Returns whether a Gaussian around 0 with a deviation of 1 is a poor start for these actions."""
    if not isinstance(space, spaces.Box):
        return False
    centre, reach = _centre_and_reach(space)
    return bool(((reach < _ORDINARY_REACH[0]) | (reach > _ORDINARY_REACH[1]) | (np.abs(centre) > reach / 2)).any())


def _centre_and_reach(space: Any) -> tuple[np.ndarray, np.ndarray]:
    low, high = space.low.astype(float).ravel(), space.high.astype(float).ravel()
    return (high + low) / 2, np.where(high > low, (high - low) / 2, 1)


class _Stretched(nn.Module):
    """Maps a layer's outputs from between -1 and 1 to the range of the actions."""

    centre: Tensor
    reach: Tensor

    def __init__(self, layer: nn.Module, space: Space) -> None:
        super().__init__()
        self.layer = layer
        for name, values in zip(("centre", "reach"), _centre_and_reach(space), strict=True):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)

    def forward(self, latent: Tensor) -> Tensor:
        return self.centre + self.reach * self.layer(latent)


class ScaledPolicy(ActorCriticPolicy):
    """A Gaussian that starts in the middle of the actions' range. It still acts in the environment's own units."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if not self.squash_output:
            self.action_net = stretched = _Stretched(self.action_net, self.action_space)
            # With a wider one, so many actions are clipped that the best mean lies beyond the best action.
            self.log_std.data += (stretched.reach / 2).log()


class ScaledMultiInputPolicy(ScaledPolicy, MultiInputActorCriticPolicy):
    pass


SCALED = {ActorCriticPolicy: ScaledPolicy, MultiInputActorCriticPolicy: ScaledMultiInputPolicy}
