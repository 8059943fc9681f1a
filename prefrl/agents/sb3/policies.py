"""The actor-critic policies that our on-policy agents get in place of the stock ones."""

import copy
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from stable_baselines3.common.policies import ActorCriticPolicy, MultiInputActorCriticPolicy
from torch import Tensor, nn

from prefrl.compute.encoders import Encoder
from prefrl.formats.signature import is_image

_ORDINARY_REACH = (0.25, 4.0)


class ImagePolicy(ActorCriticPolicy):
    """Hands images to our encoder as bytes. The stock policy would first turn them into floats."""

    def extract_features(self, obs: Any, features_extractor: Any = None) -> Any:
        ours = isinstance(self.features_extractor, Encoder) and self.share_features_extractor
        if ours and is_image(self.observation_space) and not self.normalize_images:
            return self.features_extractor(obs)
        return super().extract_features(obs, features_extractor)


class PlayingPolicy(ImagePolicy):
    """Samples Discrete actions with the generator of its action space, and reads the device once for each step."""

    @torch.inference_mode()
    def forward(self, obs: Any, deterministic: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        for_actions, for_values = self.mlp_extractor(self.extract_features(obs))
        outputs = torch.cat([self.action_net(for_actions).log_softmax(1), self.value_net(for_values)], dim=1).cpu()
        log_p, values = outputs[:, :-1], outputs[:, -1:]
        actions = (log_p + torch.from_numpy(self.action_space.np_random.gumbel(size=log_p.shape)).to(log_p)).argmax(1)
        return actions, values, log_p.gather(1, actions[:, None])[:, 0]


def can_play_alone(model: Any) -> bool:
    """Returns whether a `PlayingPolicy` can act for this model."""
    stock = type(model.policy) in (ActorCriticPolicy, MultiInputActorCriticPolicy, ImagePolicy)
    return stock and model.policy.share_features_extractor and isinstance(model.action_space, spaces.Discrete)


def needs_scaling(space: Space) -> bool:
    """Returns whether a Gaussian around 0 with a deviation of 1 is a poor start for these actions."""
    if not isinstance(space, spaces.Box):
        return False
    centre, reach = _centre_and_reach(space)
    return bool(((reach < _ORDINARY_REACH[0]) | (reach > _ORDINARY_REACH[1]) | (np.abs(centre) > reach / 2)).any())


def _centre_and_reach(space: Any) -> tuple[np.ndarray, np.ndarray]:
    low, high = space.low.astype(float).ravel(), space.high.astype(float).ravel()
    return (high + low) / 2, np.where(high > low, (high - low) / 2, 1)


class Stretched(nn.Module):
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

    @torch.no_grad()
    def folded(self) -> nn.Linear:
        """Returns the same map as one plain layer."""
        layer: Any = copy.deepcopy(self.layer)
        layer.weight.mul_(self.reach[:, None])
        layer.bias.mul_(self.reach).add_(self.centre)
        return layer


class ScaledPolicy(ImagePolicy):
    """A Gaussian that starts in the middle of the actions' range. It still acts in the environment's own units."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if not self.squash_output:
            self.action_net = stretched = Stretched(self.action_net, self.action_space)
            # With a wider one, so many actions are clipped that the best mean lies beyond the best action.
            self.log_std.data += (stretched.reach / 2).log()


class ScaledMultiInputPolicy(ScaledPolicy, MultiInputActorCriticPolicy):
    pass


SCALED = {ActorCriticPolicy: ScaledPolicy, MultiInputActorCriticPolicy: ScaledMultiInputPolicy}
