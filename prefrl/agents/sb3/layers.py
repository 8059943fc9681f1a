"""Small dense networks with their gradients written out, since autograd's bookkeeping costs more than they do."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

_EPSILON = 1e-5


class NormedReLU(nn.Module):
    """Layer normalisation without weights of its own, and then ReLU. It keeps a critic stable under many updates."""

    def forward(self, values: Tensor) -> Tensor:
        return nn.functional.layer_norm(values, values.shape[-1:], eps=_EPSILON).relu()


ACTIVATIONS = (nn.ReLU, NormedReLU)
"""Those whose gradients `Stack` knows."""


class Stack:
    """Networks of one shape that run as one, on copies of their weights. Values are (networks, batch, units).

    A network is a list of linear layers, with an activation after each but the last. Several layers in the place of
    one read the same input, and their outputs stand side by side.
    """

    def __init__(self, networks: Sequence[Sequence[Sequence[nn.Linear]]], normed: bool) -> None:
        self._count, self._normed = len(networks), normed
        self._parameters: list[nn.Parameter] = []
        self._copies: list[Tensor] = []
        self._layers: list[tuple[Tensor, Tensor]] = []
        self._gradients: list[tuple[Tensor, Tensor]] = []
        self._slices: list[Tensor] = []
        self._kept: list[tuple[Tensor, Any]] = []
        for depth in zip(*networks, strict=True):
            widths, first = [layer.out_features for layer in depth[0]], depth[0][0]
            weight, bias = (first.weight.new_empty(2, self._count, sum(widths), n) for n in (first.in_features, 1))
            self._layers.append((weight[0], bias[0].transpose(1, 2)))
            self._gradients.append((weight[1], bias[1, ..., 0]))
            self._parameters += [getattr(x, name) for name in ("weight", "bias") for own in depth for x in own]
            for side, views in enumerate([self._copies, self._slices]):
                views += [x for both in (weight, bias[..., 0]) for own in both[side] for x in own.split(widths)]
        self.read()

    def read(self) -> None:
        """Copies the weights from the networks."""
        for copy, parameter in zip(self._copies, self._parameters, strict=True):
            copy.copy_(parameter)

    def write(self) -> None:
        """Copies the weights to the networks."""
        for copy, parameter in zip(self._copies, self._parameters, strict=True):
            parameter.copy_(copy)

    def approach(self, other: "Stack", share: float) -> None:
        for own, theirs in zip(self._layers, other._layers, strict=True):
            own[0].lerp_(theirs[0], share)
            own[1].lerp_(theirs[1], share)

    def forward(self, inputs: Tensor) -> Tensor:
        """Gives every network the same (batch, units) inputs, and keeps what a backward pass needs."""
        values, self._kept = inputs.expand(self._count, -1, -1), []
        for depth, (weight, bias) in enumerate(self._layers):
            norm = None
            if depth and self._normed:
                normed, *moments = torch.native_layer_norm(values, values.shape[-1:], None, None, _EPSILON)
                values, norm = normed, (values, *moments)
            self._kept.append((values.relu_() if depth else values, norm))
            values = torch.baddbmm(bias, values, weight.transpose(1, 2))
        return values

    def learn(self, gradient: Tensor, optimizer: torch.optim.Optimizer) -> None:
        """Takes a step, given the loss's gradient for the first rows of the last outputs."""
        for depth in reversed(range(len(self._layers))):
            weight, bias = self._gradients[depth]
            torch.bmm(gradient.transpose(1, 2), self._kept[depth][0][:, : gradient.shape[1]], out=weight)
            torch.sum(gradient, 1, out=bias)
            gradient = self._through(depth, gradient) if depth else gradient
        for parameter, own in zip(self._parameters, self._slices, strict=True):
            parameter.grad = own
        optimizer.step()
        self.read()

    def input_gradient(self, gradient: Tensor, first: int) -> Tensor:
        """Returns the gradient of the last inputs from the column `first` on, given that of the outputs."""
        for depth in range(len(self._layers) - 1, 0, -1):
            gradient = self._through(depth, gradient)
        return torch.bmm(gradient, self._layers[0][0][..., first:]).sum(0)

    def _through(self, depth: int, gradient: Tensor) -> Tensor:
        """Takes a gradient back through a layer and the activation before it."""
        rows, (active, norm), weight = gradient.shape[1], self._kept[depth], self._layers[depth][0]
        gradient = gradient * weight if weight.shape[1] == 1 else torch.bmm(gradient, weight)
        gradient = torch.ops.aten.threshold_backward(gradient, active[:, :rows], 0)
        if norm is None:
            return gradient
        values, mean, gain = (x[:, :rows].contiguous() for x in norm)
        return torch.ops.aten.native_layer_norm_backward(
            gradient, values, values.shape[-1:], mean, gain, None, None, [True, False, False]
        )[0]
