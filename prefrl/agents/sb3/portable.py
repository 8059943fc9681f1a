"""The code that an exported agent needs. Its zip holds this source, so it imports nothing of prefrl."""

import warnings
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import pairwise
from operator import getitem
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn


class NormedReLU(nn.Module):
    """Layer normalisation without weights of its own, and then ReLU. It keeps a critic stable under many updates."""

    def forward(self, values: Tensor) -> Tensor:
        return nn.functional.layer_norm(values, values.shape[-1:]).relu()


class Numbers(nn.Module):
    """Repeats `size` numbers `views` times, and shifts, scales and compresses each copy in its own way."""

    table: Tensor

    def __init__(self, size: int, views: int) -> None:
        super().__init__()
        self.size, self.views = size, views
        self.register_buffer("table", torch.zeros(3, views * size))

    def forward(self, values: Tensor) -> Tensor:
        centre, gain, offset = self.table.unbind()
        return torch.asinh((values.reshape(-1, self.size).repeat(1, self.views) - centre) * gain) - offset


class Picture(nn.Module):
    """Each of `convs` has the channels, the filters, the kernel's height and width, and the stride."""

    def __init__(self, shape: Sequence[int], convs: Sequence[Sequence[int]], dense: Sequence[int], norm: bool) -> None:
        super().__init__()
        self.shape = tuple(shape)
        self.convs = nn.ModuleList(nn.Conv2d(x[0], x[1], (x[2], x[3]), x[4]) for x in convs)
        self.dense = nn.Sequential(nn.Linear(dense[0], dense[1]), nn.LayerNorm(dense[1]) if norm else nn.Identity())

    def forward(self, images: Tensor) -> Tensor:
        maps = images.reshape(-1, *self.shape).float()
        for conv in self.convs:
            maps = conv(maps).relu()
        return self.dense(maps.permute(0, 2, 3, 1).flatten(1)).relu()


class Features(BaseFeaturesExtractor):
    """Encodes an observation, or the `keys` of one, as `size` features. Any `hidden` layers are normalised."""

    def __init__(
        self,
        space: Any,
        size: int,
        keys: Sequence[str] | None,
        parts: Sequence[Mapping[str, Any]],
        hidden: Sequence[int] = (),
        activation: type[nn.Module] = nn.ReLU,
    ) -> None:
        super().__init__(space, [size, *hidden][-1])
        self.keys = keys
        self.parts = nn.ModuleList((Picture if "convs" in part else Numbers)(**part) for part in parts)
        layers = [(nn.Linear(*sizes), nn.LayerNorm(sizes[1]), activation()) for sizes in pairwise([size, *hidden])]
        self.hidden = nn.Sequential(*(layer for block in layers for layer in block))

    def forward(self, value: Any) -> Tensor:
        values = [value] if self.keys is None else [value[key] for key in self.keys]
        return self.hidden(torch.cat([part(numbers) for part, numbers in zip(self.parts, values, strict=True)], dim=1))


class Normalised(BaseFeaturesExtractor):
    """Does what `VecNormalize` did, and then what the policy's own extractor does. The key "" is a whole Box.

    With several `frames`, the observation is a stack that was made after normalising, so its padding stays zero.
    """

    def __init__(
        self, space: Any, keys: Sequence[str], clip: float, inner: Any, settings: Mapping[str, Any], frames: int = 1
    ) -> None:
        extractor = inner(space, **settings)
        super().__init__(space, extractor.features_dim)
        self.keys, self.clip, self.inner, self.frames = keys, clip, extractor, frames
        for place, key in enumerate(keys):
            self.register_buffer(f"moments_{place}", torch.ones(2, *(space[key] if key else space).shape))

    def forward(self, value: Any) -> Tensor:
        for place, key in enumerate(self.keys):
            raw, (mean, deviation) = value[key] if key else value, self.get_buffer(f"moments_{place}").unbind()
            scaled = ((raw - mean) / deviation).clamp(-self.clip, self.clip)
            if self.frames > 1:
                has_begun = raw.unflatten(1, (self.frames, -1)).abs().sum(2, keepdim=True).cumsum(1) > 0
                scaled = (scaled.unflatten(1, (self.frames, -1)) * has_begun).flatten(1)
            value = {**value, key: scaled} if key else scaled
        return self.inner(value)


def as_seen(values: Tensor, part: Mapping[str, Any]) -> Tensor:
    """Turns a batch of one part of the task's observations into what our networks take, as `Reading` does."""
    values = values.reshape(-1, *part["shape"])
    if np.any(part["start"]):
        values = values - values.new_tensor(part["start"])
    if "gain" in part and values.dtype != torch.uint8:
        values = (values * part["gain"]).round().clamp(0, 255).to(torch.uint8)
    return (values.movedim(-1, -3) if part.get("channels_last") else values).reshape(-1, *part["seen_shape"])


def as_played(actions: Tensor, form: Mapping[str, Any]) -> Tensor:
    """Turns a batch of a policy's actions into the task's, which have the `shape`, `dtype` and `start` of `form`."""
    actions = actions.reshape(-1, *form["shape"])
    if np.dtype(form["dtype"]).kind == "f":
        return actions
    actions = (actions.round() if actions.is_floating_point() else actions).long()
    return actions + actions.new_tensor(form["start"])


def choose(policy: Any, obs: Any, samples: bool, masks: Tensor | None = None, random_share: float = 0.0) -> Tensor:
    """Returns the actions that `predict` would, without torch's distributions, whose checks a graph cannot hold.

    `masks` has (steps, choices) flags of what is allowed. A policy of values samples by making a `random_share`
    of its choices at random. gSDE's noise is drawn anew for each step.
    """
    space = policy.action_space
    if hasattr(policy, "q_net") or hasattr(policy, "quantile_net"):
        values = policy.q_net(obs) if hasattr(policy, "q_net") else policy.quantile_net(obs).mean(1)
        if samples:
            values = torch.where(torch.rand_like(values[:, :1]) < random_share, torch.rand_like(values), values)
        return _allowed(values, masks).argmax(1)
    if not isinstance(space, spaces.Box):
        return _choices(policy.action_net(_latent(policy, obs)), space, samples, masks)
    actions = _continuous(policy, obs, samples).reshape(-1, *space.shape)
    low, high = actions.new_tensor(space.low), actions.new_tensor(space.high)
    return low + (actions + 1) / 2 * (high - low) if policy.squash_output else actions.clamp(low, high)


def _latent(policy: Any, obs: Any) -> Tensor:
    features = policy.extract_features(obs)
    return policy.mlp_extractor.forward_actor(features[0] if isinstance(features, tuple) else features)


def _allowed(scores: Tensor, masks: Tensor | None) -> Tensor:
    return scores if masks is None else torch.where(masks, scores, -torch.inf)


def _choices(logits: Tensor, space: Any, samples: bool, masks: Tensor | None) -> Tensor:
    if isinstance(space, spaces.MultiBinary) and logits.shape[1] == space.n:
        return (logits.sigmoid() > (torch.rand_like(logits) if samples else 0.5)).long()
    # The highest logit after adding Gumbel noise is a draw from their softmax.
    scores = _allowed(logits - (-torch.rand_like(logits).clamp(min=1e-20).log()).log() if samples else logits, masks)
    if isinstance(space, spaces.Discrete):
        return scores.argmax(1)
    sizes = space.nvec.tolist() if isinstance(space, spaces.MultiDiscrete) else [2] * space.n
    return torch.stack([part.argmax(1) for part in scores.split(sizes, 1)], 1)


def _continuous(policy: Any, obs: Any, samples: bool) -> Tensor:
    actor = getattr(policy, "actor", policy)
    if not hasattr(actor, "log_std"):
        return actor(obs)
    if actor is policy:
        latent = _latent(policy, obs)
        actions, log_std = policy.action_net(latent), policy.log_std
    else:
        actions, log_std, further = actor.get_action_dist_params(obs)
        latent = further.get("latent_sde")
    if samples:
        deviation = (latent**2 @ actor.action_dist.get_std(log_std) ** 2).sqrt() if actor.use_sde else log_std.exp()
        actions = actions + deviation * torch.randn_like(actions)
    return actions.tanh() if policy.squash_output else actions


def in_task_terms(stock: Any, form: Mapping[str, Any]) -> type:
    """Returns a subclass of the policy `stock` whose `predict` takes the task's observations and gives its actions.

    `form` is a signature's `native`, with `actions` filled in, and the `random_share` of a policy of values.
    """
    parts = form.get("observations", ())

    def given(observation: Any, part: Mapping[str, Any]) -> np.ndarray:
        values, shape = np.array(reduce(getitem, part["path"], observation), part["dtype"]), tuple(part["shape"])
        if shape not in (values.shape, values.shape[1:]):
            raise ValueError(f"This agent takes the task's own observations, of shape {shape} and not {values.shape}.")
        return values

    def is_batch(policy: Any, observation: Any) -> bool:
        if not parts:
            return stock.is_vectorized_observation(policy, observation)
        return given(observation, parts[0]).ndim > len(parts[0]["shape"])

    def seen(observation: Any, batched: bool) -> Any:
        named = {part["name"]: as_seen(torch.from_numpy(given(observation, part)), part).numpy() for part in parts}
        named = named if batched else {name: values[0] for name, values in named.items()}
        return named.get("", named) if parts else observation

    class InTaskTerms(stock):
        is_vectorized_observation = is_batch

        def predict(
            self,
            observation: Any,
            state: Any = None,
            episode_start: Any = None,
            deterministic: bool = False,
            action_masks: Any = None,
        ) -> tuple[np.ndarray, Any]:
            batched = is_batch(self, observation)
            observation = seen(observation, batched)
            if action_masks is None:
                if form.get("masks"):
                    warnings.warn("This agent needs model.policy.predict(obs, action_masks=...).", stacklevel=3)
                chosen, state = super().predict(observation, state, episode_start, deterministic)
                actions = torch.as_tensor(chosen)
            else:
                self.set_training_mode(False)
                obs = self.obs_to_tensor(observation)[0]
                steps = len(next(iter(obs.values())) if isinstance(obs, dict) else obs)
                masks = torch.as_tensor(np.reshape(action_masks, (steps, -1)).astype(bool), device=self.device)
                with torch.no_grad():
                    actions = choose(self, obs, not deterministic, masks, form["random_share"]).cpu()
            played = as_played(actions, form["actions"]).numpy().astype(form["actions"]["dtype"])
            return played if batched else played.squeeze(0), state

    return InTaskTerms
