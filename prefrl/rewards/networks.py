"""Reward networks that look at one step at a time."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
from gymnasium import Space
from torch import Tensor, nn

from prefrl.compute.encoders import Encoder, one_hot
from prefrl.errors import UsageError
from prefrl.formats.signature import has_image
from prefrl.rewards.batch import once


class StepFeatures(nn.Module):
    """Encodes those of obs, action and next_obs that `inputs` names, as (steps, features_dim)."""

    def __init__(
        self, observation_space: Space, action_space: Space, inputs: Sequence[str], encoder: Mapping[str, Any]
    ) -> None:
        super().__init__()
        self.spaces = {name: action_space if name == "action" else observation_space for name in inputs}
        self.observe = Encoder(observation_space, **encoder)
        self.standardises = bool(encoder.get("standardise"))
        self.act = Encoder(action_space, standardise=self.standardises)
        self.is_shared = False
        """Whether all members compute the same features, as in a `Blend`, where the encoders have no weights."""
        self.features_dim = sum(self._encoder(name).features_dim for name in self.spaces)

    def forward(self, obs: Any, action: Any, next_obs: Any) -> Tensor:
        def encode() -> Tensor:
            given = {"obs": obs, "action": action, "next_obs": next_obs}
            return torch.cat([self._encoder(k)(one_hot(given[k], space)) for k, space in self.spaces.items()], dim=1)

        return once("features", encode) if self.is_shared else encode()

    def _encoder(self, name: str) -> Encoder:
        return self.act if name == "action" else self.observe


def bounded(rewards: Tensor, bound: float | None) -> Tensor:
    return rewards if bound is None else bound * torch.tanh(rewards / bound)


class Mlp(nn.Module):
    """Dense layers over the step's features. The settings are documented in `configs/reward/mlp.yaml`."""

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        inputs: Sequence[str],
        encoder: Mapping[str, Any],
        hidden: Sequence[int],
        bound: float | None,
    ) -> None:
        super().__init__()
        self.inputs = tuple(inputs)
        self.bound = bound
        self.features = StepFeatures(observation_space, action_space, inputs, encoder)
        sizes = [self.features.features_dim, *hidden]
        layers = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.LeakyReLU(inplace=True))]
        self.head = nn.Sequential(*layers, nn.Linear(sizes[-1], 1))

    def forward(self, obs: Any, action: Any, next_obs: Any) -> Tensor:
        return bounded(self.head(self.features(obs, action, next_obs))[:, 0], self.bound)


class Cnn(Mlp):
    """The same network, for settings that only make sense on images."""

    def __init__(self, observation_space: Space, action_space: Space, **settings: Any) -> None:
        if not has_image(observation_space):
            raise UsageError(
                f"reward=cnn needs a uint8 image, but observations are {observation_space}. Use reward=mlp."
            )
        super().__init__(observation_space, action_space, **settings)
