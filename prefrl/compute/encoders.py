"""Turns observations and actions into feature vectors, for policies and reward networks alike."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn
from torch.nn.functional import conv2d, linear, pad

from prefrl.compute.hardware import CPU, Hardware
from prefrl.compute.patches import Conv, SparseConvs
from prefrl.formats.signature import is_image

Module = TypeVar("Module", bound=nn.Module)


def asinh(values: Tensor) -> Tensor:
    """Stands in for `torch.asinh`, which CPUs work out one number at a time, and several times as slowly."""
    if values.requires_grad or torch.compiler.is_exporting():  # The formula below has no slope at 0.
        return torch.asinh(values)
    sizes = values.abs().clamp(max=1e18)
    return (sizes + (sizes.square() + 1).sqrt()).log().copysign(values)


class Narrowing(nn.Module):
    narrow = False
    """Whether passes that need a gradient run in bfloat16. `place` sets it."""


class Pixels(Narrowing):
    """Convolutions, each given as (filters, kernel, stride), then one dense layer.

    Takes (batch, channels, height, width) with whole values from 0 to 255, which become 0 to `gain`.
    `motion`, `blur` and `shift` are documented in `configs/agent/custom.yaml`.
    """

    rows: Tensor
    columns: Tensor
    _held: tuple[list[Conv], SparseConvs | None] | None = None

    def __init__(
        self,
        shape: Sequence[int],
        convs: Sequence[Sequence[int]],
        units: int,
        gain: float,
        norm: bool,
        motion: float = 0.0,
        blur: float = 0.0,
        shift: float = 0.0,
    ) -> None:
        super().__init__()
        self.shape = (1, *shape)[-3:]
        channels, height, width = self.shape
        self.reach = int(shift * min(height, width))
        layers = []
        for filters, kernel, stride in convs:
            size = min(kernel, height), min(kernel, width)
            layers.append(nn.Conv2d(channels, filters, size, stride))
            channels, height, width = (
                filters,
                (height - size[0]) // stride + 1,
                (width - size[1]) // stride + 1,
            )
        self.convs: Any = nn.ModuleList(layers)
        self.dense: Any = nn.Sequential(
            nn.Linear(channels * height * width, units), nn.LayerNorm(units) if norm else nn.Identity(), nn.ReLU()
        )
        self.scale, self.motion, self.blur = gain / 255, motion if self.shape[0] > 1 else 0.0, blur
        for name, length in zip(("rows", "columns"), layers[0].kernel_size, strict=True):
            self.register_buffer(name, _gaussian(length, blur) if blur else None, persistent=False)
        self.features_dim = units

    def forward(self, images: Tensor) -> Tensor:
        dtype = torch.bfloat16 if self.narrow and torch.is_grad_enabled() else torch.float32
        convs, sparse = self._held or self._layers()
        images, maps = images.reshape(-1, *self.shape), None
        if self.reach and self.training and torch.is_grad_enabled():
            images = shifted(images, self.reach)
        if sparse and images.device == CPU.device and images.dtype == torch.uint8 and not torch.compiler.is_exporting():
            maps = sparse(images)
        maps, rest = (_channels_last(images, dtype), convs) if maps is None else (maps.to(dtype), convs[2:])
        for weight, bias, stride in rest:
            maps = conv2d(maps, weight.to(dtype), bias.to(dtype), stride).relu_()
        # In this order, flattening channels-last maps copies nothing.
        flat, (layer, norm, activation) = maps.permute(0, 2, 3, 1).flatten(1), self.dense
        return activation(norm(linear(flat, layer.weight.to(dtype), layer.bias.to(dtype)).float()))

    @torch.no_grad()
    def hold_weights(self) -> None:
        """Prepares the layers once, for a copy that only acts. Call it again whenever the weights change."""
        self._held = self._layers()

    def _layers(self) -> tuple[list[Conv], SparseConvs | None]:
        convs = [Conv(conv.weight, conv.bias, conv.stride[0]) for conv in self.convs]
        convs[0] = convs[0]._replace(weight=self.filters())
        return convs, SparseConvs(*convs[:2]) if len(convs) > 1 else None

    def filters(self) -> Tensor:
        """Returns the first layer's weights with scale, motion and blur folded in, which costs less than on pixels."""
        weight = self.convs[0].weight * self.scale
        if self.motion:
            weight = weight - self.motion * weight.mean(1, keepdim=True)
        if self.blur:
            weight = self.rows @ weight @ self.columns.T
        return weight


def shifted(images: Tensor, reach: int) -> Tensor:
    """Moves each of the (batch, channels, height, width) images by up to `reach` pixels (Kostrikov et al. 2021, DrQ).

    The edges are repeated into the gap.
    """
    count, _, height, width = images.shape
    windows = pad(images, (reach,) * 4, "replicate").unfold(2, height, 1).unfold(3, width, 1)
    down, right = torch.randint(2 * reach + 1, (2, count), device=images.device)
    return windows[torch.arange(count, device=images.device), :, down, right]


def _gaussian(size: int, deviation: float) -> Tensor:
    """Returns a (size, size) matrix that blurs a vector, and keeps the variance of independent entries."""
    places = torch.arange(size)
    return nn.functional.normalize((-0.5 * ((places[:, None] - places) / deviation).square()).exp())


def _channels_last(images: Tensor, dtype: torch.dtype) -> Tensor:
    if torch.compiler.is_exporting():
        return images.to(dtype)
    if images.device.type != "cpu" or images.shape[1] > 4:
        return images.to(dtype, memory_format=torch.channels_last)
    # Plane by plane, the CPU's inner loop runs over pixels rather than over a few channels.
    return torch.stack(images.unbind(1), dim=3).to(dtype).permute(0, 3, 1, 2)


class Vector(nn.Module):
    """Flattens the input, stretches narrow bounded ranges, and compresses large values with asinh."""

    stretch: Tensor

    def __init__(self, space: Space) -> None:
        super().__init__()
        self.size = self.features_dim = spaces.flatdim(space)
        reach = np.ones(self.size)
        if isinstance(space, spaces.Box):
            reach = np.maximum(np.abs(space.low.astype(float)), np.abs(space.high.astype(float))).ravel()
        stretch = 1 / np.where(reach > 0, np.minimum(reach, 1), 1)
        self.register_buffer("stretch", torch.tensor(stretch, dtype=torch.float32), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        return torch.asinh(values.reshape(-1, self.size) * self.stretch)


class Standardised(Vector):
    """Shows each number twice: in deviations from its mean, and compressed as by `Vector`.

    The first view makes any offset and unit usable. The second keeps the detail near zero, which the first loses where
    bad play runs far away, as a cart does. The statistics are saved with the weights, and move only in `observe`.
    """

    moments: Tensor
    centre: Tensor
    gain: Tensor
    offset: Tensor

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        self.features_dim = 2 * self.size
        self.register_buffer("moments", torch.zeros(3, self.size, dtype=torch.float64))  # Count, mean and variance.
        for name in ("centre", "gain", "offset"):
            self.register_buffer(name, torch.zeros(self.size))

    def observe(self, values: np.ndarray) -> None:
        """Adds (steps, ...) values to the statistics. A policy with memory reads several steps side by side."""
        rows = torch.as_tensor(values.reshape(len(values), -1)).to(self.moments)
        variance, mean = (x.repeat(self.size // rows.shape[1]) for x in torch.var_mean(rows, dim=0, correction=0))
        count, old_mean, old_variance = self.moments
        share, shift = len(rows) / (count + len(rows)), mean - old_mean
        variance = old_variance.lerp(variance, share) + share * (1 - share) * shift.square()
        self.moments.copy_(torch.stack([count + len(rows), old_mean + share * shift, variance]))
        mean, spread = self.moments[1], variance.sqrt()
        self.centre.copy_(mean)
        self.gain.copy_(torch.where(spread > 1e-7 * mean.abs() + 1e-30, 1 / spread, 0))
        self.offset.copy_(torch.where(mean.abs() > 3 * spread, torch.asinh(mean * self.stretch), 0))

    def freeze(self) -> None:
        """Makes the count infinite, so that later observations leave the statistics as they are."""
        self.moments[0] = torch.inf

    def forward(self, values: Tensor) -> Tensor:
        values = values.reshape(-1, self.size)
        views = asinh(torch.cat([(values - self.centre) * self.gain, values * self.stretch], dim=1))
        views[:, self.size :] -= self.offset
        return views


class Encoder(nn.Module):
    """Encodes any supported space as (batch, features_dim). Discrete inputs must already be one-hot.

    It doubles as a stable-baselines3 features extractor. Without `convs`, images count as vectors.
    """

    def __init__(
        self,
        space: Space,
        convs: Sequence[Sequence[int]] = (),
        units: int = 0,
        gain: float = 1.0,
        norm: bool = False,
        standardise: bool = False,
        motion: float = 0.0,
        blur: float = 0.0,
        smallest: int = 0,
        shift: float = 0.0,
    ) -> None:
        super().__init__()
        parts = space.spaces if isinstance(space, spaces.Dict) else {"": space}
        self.keys = sorted(parts) if isinstance(space, spaces.Dict) else None
        encoders = [
            Pixels(part.shape or (), convs, units, gain, norm, motion, blur, shift)
            if convs and is_picture(part, smallest)
            else (Standardised if standardise and isinstance(part, spaces.Box) else Vector)(part)
            for _, part in sorted(parts.items())
        ]
        self.parts = nn.ModuleList(encoders)
        self.features_dim = sum(encoder.features_dim for encoder in encoders)

    def forward(self, value: Any) -> Tensor:
        if self.keys is None:
            return self.parts[0](value)
        return torch.cat([part(value[key]) for key, part in zip(self.keys, self.parts, strict=True)], dim=1)


def is_picture(space: Space, smallest: int) -> bool:
    """Returns whether the space is an image that is worth convolutions. A tiny one is mostly a grid of symbols."""
    return is_image(space) and max((space.shape or ())[-2:]) >= smallest


def observe(encoder: Encoder, columns: Sequence[Any]) -> None:
    """Adds batches of the encoder's inputs to the statistics of those of its parts that keep any."""
    for key, part in zip(encoder.keys or [""], encoder.parts, strict=True):
        if isinstance(part, Standardised):
            part.observe(np.concatenate([column[key] if encoder.keys else column for column in columns]))


def flat(value: Any, space: Space) -> Tensor:
    """Returns a batch as (batch, numbers), with its discrete parts one-hot."""
    expanded = one_hot(value, space)
    parts = [expanded[key] for key in sorted(expanded)] if isinstance(space, spaces.Dict) else [expanded]
    return torch.cat([part.reshape(part.shape[0], -1).float() for part in parts], dim=1)


def one_hot(value: Any, space: Space) -> Any:
    """Expands the discrete parts of a batch, and leaves the rest as it is."""
    if isinstance(space, spaces.Dict):
        return {key: one_hot(value[key], part) for key, part in space.spaces.items()}
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return value
    sizes = [int(space.n)] if isinstance(space, spaces.Discrete) else space.nvec.ravel().tolist()
    columns = value.reshape(-1, len(sizes)).long().unbind(1)
    return torch.cat([nn.functional.one_hot(x, n) for x, n in zip(columns, sizes, strict=True)], 1).float()


def place(module: Module, hardware: Hardware) -> Module:
    """Moves an initialised module to the device, and gives our convolutions their fast layout.

    The order matters: orthogonal initialisation fails on channels-last weights.
    """
    module.to(hardware.device)
    for part in module.modules():
        if isinstance(part, Pixels):
            part.convs.to(memory_format=torch.channels_last)
        if isinstance(part, Narrowing):
            part.narrow = hardware.bfloat16
    return module
