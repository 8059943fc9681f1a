"""Small dense networks with their gradients written out, since autograd's bookkeeping costs more than they do."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from prefrl.agents.sb3.portable import NormedReLU

_EPSILON = 1e-5
"""The number that layer normalisation adds to the variance."""
_NEGLIGIBLE = 1e-30
"""Adam's moments below this size are set to 0."""
_MOMENTS = ("exp_avg", "exp_avg_sq")
_ADAM_OPTIONS = ("amsgrad", "maximize", "weight_decay", "capturable")
"""The options of Adam that `Flat` does not implement."""


ACTIVATIONS = (nn.ReLU, NormedReLU)
"""The activations whose gradients `Stack` knows."""


def is_plain_adam(optimizer: torch.optim.Optimizer) -> bool:
    """Returns whether `Flat` can take this optimiser's steps."""
    group, *others = optimizer.param_groups
    return type(optimizer) is torch.optim.Adam and not (others or any(map(group.get, _ADAM_OPTIONS)))


class Flat:
    """Copies of some weights and of their Adam's moments, in one vector each, so that a step takes few operations."""

    def __init__(self, parameters: Sequence[Tensor], optimizer: torch.optim.Optimizer | None = None) -> None:
        self._originals = [parameters]
        self._states = [optimizer.state[x] for x in parameters] if optimizer else []
        if optimizer:
            self._group = optimizer.param_groups[0]
            for state, x in zip(self._states, parameters, strict=True):
                if not state:
                    state["step"] = torch.zeros((), device=x.device if self._group["fused"] else "cpu")
                    state |= {name: torch.zeros_like(x) for name in _MOMENTS}
            self._originals += [[state[name] for state in self._states] for name in _MOMENTS]
            self._steps = int(self._states[0]["step"])
        self.values, *self._moments = (torch.cat([x.flatten() for x in tensors]) for tensors in self._originals)
        self.gradient = torch.empty_like(self.values)
        for moment in self._moments:  # Those of a dead unit sink into subnormal numbers, on which CPUs are slow.
            moment.masked_fill_(moment.abs() < _NEGLIGIBLE, 0)

    def step(self) -> None:
        """Takes one step of Adam, and overwrites `gradient` while doing so."""
        (mean, square), (first, second) = self._moments, self._group["betas"]
        self._steps += 1
        mean.lerp_(self.gradient, 1 - first)
        square.lerp_(self.gradient.mul_(self.gradient), 1 - second)
        unbias = math.sqrt(1 - second**self._steps)
        rate = self._group["lr"] * unbias / (1 - first**self._steps)
        self.values.addcdiv_(mean, torch.sqrt(square, out=self.gradient).add_(self._group["eps"] * unbias), value=-rate)

    def write(self) -> None:
        """Copies everything back to the networks and the optimiser."""
        sizes = [x.numel() for x in self._originals[0]]
        for originals, flat in zip(self._originals, [self.values, *self._moments], strict=True):
            for original, updated in zip(originals, flat.split(sizes), strict=True):
                original.view(-1).copy_(updated)
        for state in self._states:
            state["step"].fill_(self._steps)


class Stack(Flat):
    """Networks of one shape that run as one. Values are (networks, batch, units).

    A network is a list of linear layers, with an activation after each but the last. Several layers in the place of
    one read the same input, and their outputs stand side by side. With `narrow`, all layers but the last compute in
    bfloat16, on a rounded copy of their weights.
    """

    def __init__(
        self, networks: Sequence[Sequence[Sequence[nn.Linear]]], optimizer: Any = None, *, normed: bool, narrow: bool
    ) -> None:
        depths = [[layer for side_by_side in depth for layer in side_by_side] for depth in zip(*networks, strict=True)]
        groups = [[getattr(layer, name) for layer in depth] for depth in depths for name in ("weight", "bias")]
        super().__init__([x for group in groups for x in group], optimizer)
        self._count, self._normed = len(networks), normed
        sizes = [sum(x.numel() for x in group) for group in groups]

        def layers(flat: Tensor) -> list[tuple[Tensor, Tensor]]:
            parts = flat.split(sizes)
            return [
                (weight.view(self._count, -1, depth[0].in_features), bias.view(self._count, 1, -1))
                for depth, weight, bias in zip(depths, parts[::2], parts[1::2], strict=True)
            ]

        self._layers, self._gradients = layers(self.values), layers(self.gradient)
        self.last_bias = self._layers[-1][1]
        self._rounded = [x.bfloat16() for x in (self.values, self.gradient)] if narrow else []
        self._inner = sum(sizes[:-2])
        for views, rounded in zip((self._layers, self._gradients), self._rounded, strict=False):
            views[:-1] = layers(rounded)[:-1]
        self._kept: list[tuple[Tensor, Any]] = []
        self._transposed = [(weight.transpose(1, 2), bias) for weight, bias in self._layers]
        # Layer normalisation is vectorised only if it has weights.
        self._neutral = [(torch.ones_like(bias[0, 0]), torch.zeros_like(bias[0, 0])) for _, bias in self._layers]

    def follow(self, other: "Stack", rate: float) -> None:
        self.values.lerp_(other.values, rate)
        self._round()

    def forward(self, inputs: Tensor) -> Tensor:
        """Gives every network the same (batch, units) inputs, and keeps what a backward pass needs."""
        values, self._kept = inputs.to(self._layers[0][0].dtype).expand(self._count, -1, -1), []
        for depth, (weight, bias) in enumerate(self._transposed):
            norm = None
            if depth and self._normed:
                normed, *moments = torch.native_layer_norm(
                    values, values.shape[-1:], *self._neutral[depth - 1], _EPSILON
                )
                values, norm = normed, (values, *moments)
            values = values.relu_().to(weight.dtype) if depth else values
            self._kept.append((values, norm))
            values = torch.baddbmm(bias, values, weight)
        return values

    def learn(self, gradient: Tensor) -> None:
        """Takes a step, given the loss's gradient for the first rows of the last outputs."""
        for depth in reversed(range(len(self._layers))):
            weight, bias = self._gradients[depth]
            torch.bmm(gradient.transpose(1, 2), self._kept[depth][0][:, : gradient.shape[1]], out=weight)
            torch.sum(gradient, 1, keepdim=True, out=bias)
            gradient = self._through(depth, gradient) if depth else gradient
        if self._rounded:
            self.gradient[: self._inner] = self._rounded[1][: self._inner]
        self.step()
        self._round()

    def input_gradient(self, gradient: Tensor, first: int) -> Tensor:
        """Returns the gradient of the last inputs from the column `first` on, given that of the outputs."""
        for depth in range(len(self._layers) - 1, 0, -1):
            gradient = self._through(depth, gradient)
        return torch.bmm(gradient, self._layers[0][0][..., first:]).float().sum(0)

    def _round(self) -> None:
        if self._rounded:
            self._rounded[0].copy_(self.values)

    def _through(self, depth: int, gradient: Tensor) -> Tensor:
        """Takes a gradient back through a layer and the activation before it."""
        rows, (active, norm), weight = gradient.shape[1], self._kept[depth], self._layers[depth][0]
        gradient = gradient * weight if weight.shape[1] == 1 else torch.bmm(gradient, weight)
        gradient = torch.ops.aten.threshold_backward.default(gradient, active[:, :rows], 0)
        gradient = gradient.to(self._layers[depth - 1][0].dtype)
        if norm is None:
            return gradient
        values, mean, gain = (x[:, :rows].contiguous() for x in norm)
        return torch.ops.aten.native_layer_norm_backward.default(
            gradient, values, values.shape[-1:], mean, gain, *self._neutral[depth - 1], [True, False, False]
        )[0]
