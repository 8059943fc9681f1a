"""Packing, merging, chunking and forking for any sequence model.

The package stands alone: it needs NumPy, accepts torch tensors, and imports nothing else.
"""

from prefrl.sequences.arrays import join
from prefrl.sequences.collating import collate, gather, unpack
from prefrl.sequences.forking import Forkable
from prefrl.sequences.merging import Merged, Turn, merge, turns_from_records
from prefrl.sequences.packing import Packing, pack
from prefrl.sequences.segments import (
    block_causal_mask,
    cu_seqlens,
    position_ids,
    segment_ids,
    segment_sum,
    shifted_mask,
)
from prefrl.sequences.shards import Shards

__all__ = [
    "Forkable",
    "Merged",
    "Packing",
    "Shards",
    "Turn",
    "block_causal_mask",
    "collate",
    "cu_seqlens",
    "gather",
    "join",
    "merge",
    "pack",
    "position_ids",
    "segment_ids",
    "segment_sum",
    "shifted_mask",
    "turns_from_records",
    "unpack",
]
