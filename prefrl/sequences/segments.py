"""What a model needs to know about sequences that lie end to end."""

import numpy as np

from prefrl.sequences.arrays import Array, as_lengths, full, is_tensor, like


def cu_seqlens(seq_lengths: Array) -> Array:
    """Returns the n + 1 boundaries of n sequences, as the int32 that variable-length attention kernels take."""
    bounds = np.concatenate([[0], np.cumsum(as_lengths(seq_lengths))])
    if bounds[-1] > np.iinfo(np.int32).max:
        raise ValueError(f"{bounds[-1]} elements overflow int32. Use smaller batches.")
    return like(bounds.astype(np.int32), seq_lengths)


def position_ids(seq_lengths: Array) -> Array:
    """Returns one flat int64 array that restarts at 0 with each sequence: [2, 3] gives [0, 1, 0, 1, 2]."""
    lengths = as_lengths(seq_lengths)
    lengths = lengths[lengths > 0]
    increments = np.ones(lengths.sum(), np.int64)
    increments[:1] = 0
    increments[np.cumsum(lengths[:-1])] = 1 - lengths[:-1]
    return like(np.cumsum(increments, out=increments), seq_lengths)


def segment_ids(seq_lengths: Array) -> Array:
    """Returns the sequence of each element: [2, 0, 3] gives [0, 0, 2, 2, 2]."""
    lengths = as_lengths(seq_lengths)
    return like(np.repeat(np.arange(lengths.size), lengths), seq_lengths)


def segment_sum(values: Array, seq_lengths: Array) -> Array:
    """Sums `values` (elements, ...) within each sequence, to (sequences, ...). Differentiable."""
    lengths = as_lengths(seq_lengths)
    if len(values) != lengths.sum():
        raise ValueError(f"There are {len(values)} values, but the lengths add up to {lengths.sum()}.")
    values = values if is_tensor(values) else np.asarray(values)
    # The sum of nothing has the type of a sum, so that masks and bytes do not overflow.
    sums = full((lengths.size, *values.shape[1:]), 0, values[:0].sum(0))
    if is_tensor(values):
        owners, values = like(segment_ids(lengths), values), values.to(sums.dtype)
        # Each of the two adds in a fixed order on one kind of device only, and a seed should fix the weights.
        return sums.index_put((owners,), values, True) if values.is_cuda else sums.index_add(0, owners, values)
    filled = lengths > 0
    sums[filled] = np.add.reduceat(values, (np.cumsum(lengths) - lengths)[filled], dtype=sums.dtype)
    return sums


def block_causal_mask(position_ids: Array) -> Array:
    """Turns (..., width) positions into a (..., width, width) mask that is true where step i may attend to step j.

    That is j <= i within one sequence. Padding has position 0, so it attends to itself alone.
    """
    index = like(np.arange(position_ids.shape[-1]), position_ids)
    distance = index[:, None] - index
    return (distance >= 0) & (distance <= position_ids[..., None])


def shifted_mask(loss_mask: Array, position_ids: Array) -> Array:
    """Returns the mask (..., width - 1) of a next-token loss between `logits[:-1]` and `tokens[1:]`.

    It is False wherever the target opens a sequence, as the prediction came from its neighbour.
    """
    if tuple(loss_mask.shape) != tuple(position_ids.shape):
        raise ValueError(f"loss_mask has shape {tuple(loss_mask.shape)}, position_ids {tuple(position_ids.shape)}.")
    return (loss_mask[..., 1:] != 0) & (position_ids[..., 1:] > 0)
