"""The classes that an exported agent needs. Its file holds this source, so it imports nothing of prefrl."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn


class NormedReLU(nn.Module):
    """Layer normalisation without weights of its own, and then ReLU. It keeps a critic stable under many updates."""

    def forward(self, values: Tensor) -> Tensor:
        return nn.functional.layer_norm(values, values.shape[-1:]).relu()


class Numbers(nn.Module):
    """Shows `size` numbers in so many `views`, each shifted, scaled and compressed."""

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
        self.hidden = nn.Sequential(*(layer for own in layers for layer in own))

    def forward(self, value: Any) -> Tensor:
        values = [value] if self.keys is None else [value[key] for key in self.keys]
        return self.hidden(torch.cat([part(own) for part, own in zip(self.parts, values, strict=True)], dim=1))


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
