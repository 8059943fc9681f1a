"""SAC's critics as distributions over the return (Bellemare et al. 2017), and the policies that have them."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from stable_baselines3.sac.policies import MultiInputPolicy, SACPolicy
from torch import Tensor, nn
from torch.nn.functional import layer_norm, normalize

from prefrl.agents.sb3 import internals
from prefrl.agents.sb3.portable import Features, Normalised
from prefrl.compute.encoders import Encoder

_BINS = 51
_REACH = 5.0
"""The bins lie evenly between minus and plus this many units."""
_ROOM = 1.5
"""They span this many times the range of the returns that were seen."""
_FIXED_ENCODERS = (Encoder, Features, Normalised, FlattenExtractor, CombinedExtractor)
"""The encoders that give the actor and the critics the same features, provided that they have no weights."""


class Critics(BaseModel):
    """Several networks that run as one. Each gives the probabilities of the returns `middle + unit * bins`.

    Their layers are normalised, so the length of a unit's weights has no effect but to slow its learning.
    """

    bins: Tensor
    middle: Tensor
    unit: Tensor
    ends: Tensor
    ones: Tensor

    def __init__(self, *args: Any, features_dim: int, net_arch: Sequence[int], n_critics: int, **settings: Any) -> None:
        super().__init__(*args, **settings)
        sizes = [features_dim + spaces.flatdim(self.action_space), *net_arch, _BINS]
        self.weights = nn.ParameterList(torch.empty(n_critics, *layer) for layer in pairwise(sizes))
        self.biases = nn.ParameterList(torch.empty(n_critics, 1, size) for size in sizes[1:])
        self._layers = list(zip(self.weights, self.biases, strict=True))  # Indexing those lists is slow.
        self.register_buffer("bins", torch.linspace(-_REACH, _REACH, _BINS), persistent=False)
        # Layer normalisation is vectorised only if it has weights.
        self.register_buffer("ones", torch.ones(max(sizes)), persistent=False)
        for name, value in {"middle": 0.0, "unit": 1.0, "ends": False}.items():
            self.register_buffer(name, torch.tensor(value))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        for weight, bias in self._layers:
            weight.normal_(std=0.01)
            bias.zero_()
        self.renormalise()

    @torch.no_grad()
    def renormalise(self) -> None:
        """Gives each hidden unit's weights the length 1, so that the critics keep following a reward that changes."""
        for weight, _ in self._layers[:-1]:
            normalize(weight, dim=1, out=weight)

    def cover(self, returns: np.ndarray, ends: bool) -> None:
        """Lays the bins over these returns. If an episode `ends`, they include the 0 that follows."""
        low, high = (float(extreme(returns, initial=0 if ends else returns.flat[0])) for extreme in (np.min, np.max))
        width = max(high - low, 1e-3 * abs(high)) or 1.0
        self.middle.fill_((low + high) / 2)
        self.unit.fill_(_ROOM * width / (2 * _REACH))
        self.ends.fill_(ends)

    def logits(self, inputs: Tensor) -> Tensor:
        """Takes features beside actions as (batch, numbers), and returns (critics, batch, bins)."""
        values = inputs.expand(len(self._layers[0][0]), -1, -1)
        for depth, (weight, bias) in enumerate(self._layers):
            if depth:
                values = layer_norm(values, values.shape[-1:], self.ones[: values.shape[-1]]).relu_()
            values = torch.baddbmm(bias, values, weight)
        return values

    def values(self, inputs: Tensor) -> Tensor:
        """Returns the expected returns as (critics, batch), in the units of `bins`."""
        return self.logits(inputs).softmax(-1) @ self.bins

    def forward(self, observations: Any, actions: Tensor) -> tuple[Tensor, ...]:
        """Returns each critic's (batch, 1) values in the reward's units, as stable-baselines3's critics do."""
        encoder: Any = self.features_extractor
        inputs = torch.cat([self.extract_features(observations, encoder), actions], 1)
        return (self.middle + self.unit * self.values(inputs))[..., None].unbind()


def projected(returns: Tensor, probabilities: Tensor) -> Tensor:
    """Shares the probability of each of the (batch, bins) `returns` between the two nearest bins, keeping the mean."""
    places = (returns.clamp(-_REACH, _REACH) + _REACH) * ((_BINS - 1) / (2 * _REACH))
    below = places.long().clamp(max=_BINS - 2)
    above = probabilities * (places - below)
    return torch.zeros_like(above).scatter_add_(1, below, probabilities - above).scatter_add_(1, below + 1, above)


def played_returns(rewards: np.ndarray, terminated: np.ndarray, horizon: int) -> np.ndarray:
    """Returns the sums of (steps, envs) rewards over `horizon` steps, or up to an ending if that comes first."""
    steps, rows = len(rewards), np.arange(len(rewards))[:, None]
    totals = np.vstack([np.zeros_like(rewards[:1]), rewards.cumsum(0, dtype=float)])
    endings = np.minimum.accumulate(np.where(terminated, rows + 1, steps)[::-1])[::-1]
    sums = np.take_along_axis(totals, np.minimum(endings, rows + horizon), 0) - totals[:-1]
    return sums if terminated.any() else sums[: max(steps - horizon, steps // 2) + 1]


class CategoricalPolicy(SACPolicy):
    """Keeps the stock actor. With images, an unknown encoder or gSDE, it keeps the stock critics too."""

    def make_actor(self, features_extractor: Any = None) -> Any:
        actor: Any = super().make_actor(features_extractor)
        for layer in () if actor.use_sde else (actor.mu, actor.log_std):  # It starts alike in all states.
            layer.weight.data *= 0.1
            layer.bias.data.zero_()
        return actor

    def make_critic(self, features_extractor: Any = None) -> Any:
        encoder = self.actor.features_extractor
        if self.actor.use_sde or type(encoder) not in _FIXED_ENCODERS or list(encoder.parameters()):
            return super().make_critic(features_extractor)
        settings = internals.with_new_encoder(self, self.critic_kwargs)
        del settings["activation_fn"], settings["share_features_extractor"]
        return Critics(**settings).to(self.device)


class CategoricalMultiInputPolicy(CategoricalPolicy, MultiInputPolicy):
    pass


CATEGORICAL: dict[Any, Any] = {SACPolicy: CategoricalPolicy, MultiInputPolicy: CategoricalMultiInputPolicy}
