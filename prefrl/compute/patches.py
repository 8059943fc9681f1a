"""Convolutions that skip the black parts of their images, as most of a game's screen is without its background."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor
from torch.nn.functional import linear, pad

MOST_LIT = 0.25
"""The largest share of patches that are not black at which gathering them saves time in a forward pass."""
MOST_LIT_FOR_GRADIENTS = 0.45
"""The largest such share in a pass that needs gradients."""


class Conv(NamedTuple):
    weight: Tensor
    bias: Tensor
    stride: int


class SparseConvs:
    """Two convolutions of bytes on the CPU, each with its ReLU. Their weights must not change between calls.

    The first gives all black patches one value. So the second is a constant, plus a term for each other patch.
    """

    def __init__(self, first: Conv, second: Conv) -> None:
        self._first, self._second = first, second

    def __call__(self, images: Tensor) -> Tensor | None:
        """Returns the second layer's maps, or None if too little of the images is black."""
        first, second = self._first, self._second
        planes, kernel = images.contiguous().numpy(), first.weight.shape[2:]
        lit = _lit(planes, kernel, first.stride)
        if np.count_nonzero(lit) > (MOST_LIT_FOR_GRADIENTS if torch.is_grad_enabled() else MOST_LIT) * lit.size:
            return None
        layout = _layout(lit.shape[1:], second.weight.shape[2:], second.stride)
        place, image = np.nonzero(lit[:, layout.rows, layout.columns].T)
        every = sliding_window_view(planes, kernel, (2, 3))[:, :, :: first.stride, :: first.stride]
        # With each row of a patch as one item, the copy takes a step per row, and not per pixel.
        patches = every.view(f"V{kernel[1]}")[image, :, layout.rows[place], layout.columns[place]]
        weight, black, by_phase, constant = self._weights
        inputs = torch.from_numpy(patches.view(np.uint8).astype(np.float32)).reshape(len(place), weight.shape[1])
        changes = linear(inputs, weight, first.bias).relu_() - black

        counts = np.bincount(layout.phases[place], minlength=second.stride**2).tolist()
        terms = torch.cat([of_phase @ taps for of_phase, taps in zip(changes.split(counts), by_phase, strict=True)])
        filters, cells = len(second.bias), layout.shape[0] * layout.shape[1]
        targets = torch.from_numpy((layout.targets[place] + image[:, None] * (cells + 1)).ravel())
        sums = terms.new_zeros(len(planes) * (cells + 1), filters).index_add_(0, targets, terms.view(-1, filters))
        maps = sums.view(-1, cells + 1, filters)[:, :cells] + constant
        return maps.relu_().view(-1, *layout.shape, filters).permute(0, 3, 1, 2)

    @cached_property
    def _weights(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        first, second, black = self._first, self._second, self._first.bias.relu()
        return first.weight.flatten(1), black, _by_phase(second), linear(black, second.weight.sum((2, 3)), second.bias)


def _lit(planes: np.ndarray, kernel: Sequence[int], stride: int) -> np.ndarray:
    """Returns (images, rows, columns): whether each patch has a pixel that is not black."""
    lit = planes.max(1)
    for axis, size in enumerate(kernel, 1):
        windows = sliding_window_view(lit, size, axis)[(slice(None),) * axis + (slice(None, None, stride),)]
        lit = np.bitwise_or.reduce(np.ascontiguousarray(np.moveaxis(windows, -1, 0)))
    return lit > 0


class _Layout(NamedTuple):
    """The places of a convolution's input, in the order of their phases. Those of one phase meet the same weights."""

    rows: np.ndarray
    columns: np.ndarray
    phases: np.ndarray
    targets: np.ndarray
    """The (places, taps) output cells that each place adds to. One past the last cell stands for any outside."""
    shape: tuple[int, int]
    """The height and the width of the output."""


@lru_cache(32)
def _layout(shape: tuple[int, int], kernel: tuple[int, int], stride: int) -> _Layout:
    rows, columns = np.indices(shape).reshape(2, -1)
    phases = rows % stride * stride + columns % stride
    order = np.argsort(phases, kind="stable")
    rows, columns = rows[order], columns[order]
    height, width = ((length - size) // stride + 1 for length, size in zip(shape, kernel, strict=True))
    up, left = np.indices([-(-size // stride) for size in kernel]).reshape(2, -1)
    y, x = rows[:, None] // stride - up, columns[:, None] // stride - left
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    return _Layout(rows, columns, phases[order], np.where(inside, y * width + x, height * width), (height, width))


def _by_phase(conv: Conv) -> Tensor:
    """Returns the weights as (phases, channels, taps * filters). Zeros fill the kernel up to whole strides."""
    (filters, channels, height, width), stride = conv.weight.shape, conv.stride
    weight = pad(conv.weight, (0, -width % stride, 0, -height % stride))
    weight = weight.reshape(filters, channels, -(-height // stride), stride, -1, stride)
    return weight.permute(3, 5, 1, 2, 4, 0).reshape(stride**2, channels, -1)
