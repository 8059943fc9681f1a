"""What the reward networks for text do with a language model's features: remember them, and standardise them."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

_KEPT = 100_000
"""The cache has room for the features of at least this many conversations that are trained on."""
_RECENT = 1_024
"""The cache keeps the features of at most this many conversations that were only scored."""


class FeatureCache:
    """The features that a frozen model has given.

    It goes into checkpoints, because a feature's last bits depend on the sequences that it shared a row with.
    """

    def __init__(self) -> None:
        self._capacity = _KEPT
        self._kept: OrderedDict[bytes, Tensor] = OrderedDict()
        self._recent: OrderedDict[bytes, Tensor] = OrderedDict()

    def make_room(self, fragments: int) -> None:
        """Remembers enough features that no conversation of the dataset is read twice."""
        self._capacity = max(_KEPT, 2 * fragments)

    def get(self, contents: Sequence[bytes], read: Callable[[list[int]], Tensor], keep: bool) -> Tensor:
        """Returns (contents, features). `read` gets the places of the contents that are new."""
        keys = [hashlib.blake2b(content, digest_size=16).digest() for content in contents]
        found = {key: store[key] for store in (self._recent, self._kept) for key in keys if key in store}
        if missing := {key: place for place, key in enumerate(keys) if key not in found}:
            found |= {
                key: features.clone() for key, features in zip(missing, read(list(missing.values())).cpu(), strict=True)
            }
        store, limit = (self._kept, self._capacity) if keep else (self._recent, _RECENT)
        store.update(found)
        while len(store) > limit:
            store.popitem(last=False)
        return torch.stack([found[key] for key in keys])

    def state_dict(self) -> dict[str, Any]:
        stores = {"kept": self._kept, "recent": self._recent}
        return {
            name: (np.frombuffer(b"".join(store), np.uint8).reshape(len(store), -1), torch.stack(list(store.values())))
            for name, store in stores.items()
            if store
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, store in (("kept", self._kept), ("recent", self._recent)):
            store.clear()
            store.update(
                (key.tobytes(), features.clone()) for key, features in zip(*state.get(name, ((), ())), strict=True)
            )


def observe(spread: Tensor, features: Tensor) -> None:
    """Adds to `spread`, which holds the sums of 1, the features and their squares."""
    seen = features.detach().double()
    spread += torch.stack([torch.ones_like(seen), seen, seen.square()]).sum(dim=1)


def centre_and_unit(spread: Tensor) -> tuple[Tensor, Tensor]:
    """Returns what standardises the features, since a few of a model's units are a hundred times the rest."""
    mean, square = spread[1:] / spread[0].clamp(min=1)
    deviation = (square - mean.square()).clamp(min=0).sqrt()
    return mean, deviation + 1e-2 * deviation.mean() + 1e-6


def standardised(features: Tensor, spread: Tensor) -> Tensor:
    mean, unit = centre_and_unit(spread)
    return ((features - mean) / unit).float() / len(mean) ** 0.5
