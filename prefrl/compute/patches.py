"""A convolution that skips the black parts of its images, as most of a game's screen is without its background."""

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor
from torch.nn.functional import linear

MOST_LIT = 0.4
"""With a larger share of patches that are not black, gathering them costs more than it saves."""


def rectified_conv(images: Tensor, weight: Tensor, bias: Tensor, stride: int) -> Tensor | None:
    """Returns `relu(conv2d(...))` of bytes on the CPU, channels-last, or None if too little of the images is black."""
    planes, (filters, channels, *kernel) = images.contiguous().numpy(), weight.shape
    lit = planes.max(1)
    for axis, size in enumerate(kernel, 1):
        windows = sliding_window_view(lit, size, axis)[(slice(None),) * axis + (slice(None, None, stride),)]
        lit = np.bitwise_or.reduce(np.ascontiguousarray(np.moveaxis(windows, -1, 0)))
    places = np.flatnonzero(lit)
    if len(places) > MOST_LIT * lit.size:
        return None
    every = sliding_window_view(planes, kernel, (2, 3))[:, :, ::stride, ::stride]
    image, row, column = np.unravel_index(places, lit.shape)
    # With each row of a patch as one item, the copy takes a step per row, and not per pixel.
    patches = every.view(f"V{kernel[1]}")[image, :, row, column].view(np.uint8).astype(np.float32)
    inputs = torch.from_numpy(patches).reshape(len(places), channels * kernel[0] * kernel[1]).to(weight.dtype)
    maps = bias.relu().repeat(lit.size, 1)
    maps.index_copy_(0, torch.from_numpy(places), linear(inputs, weight.flatten(1), bias).relu_())
    return maps.view(*lit.shape, filters).permute(0, 3, 1, 2)
