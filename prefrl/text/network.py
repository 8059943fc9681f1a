"""A reward network over tokens: a pretrained model's states, and a linear head."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor, nn

from prefrl.errors import UsageError
from prefrl.text.loading import load
from prefrl.text.model import LanguageModel

_KEPT, _RECENT = 100_000, 1_024
"""How many conversations' features are remembered: of those trained on, at least, and of those only scored."""
_frozen: WeakValueDictionary[str, "_Reader"] = WeakValueDictionary()
"""The members of an ensemble share a backbone that does not learn."""


class TokenReward(nn.Module):
    """Rewards a conversation at its last token. The settings are documented in `configs/reward/tokens.yaml`."""

    inputs = ("obs", "next_obs")
    spread: Tensor

    def __init__(self, observation_space: Space, model: str | None, frozen: bool) -> None:
        super().__init__()
        if model is None or set(getattr(observation_space, "spaces", ())) != {"token", "reply"}:
            raise UsageError("reward=tokens reads text. For other tasks, use reward=mlp, cnn or transformer.")
        self._reader = (
            (_frozen.get(model) or _frozen.setdefault(model, _Reader(model, True))) if frozen else _Reader(model, False)
        )
        self.backbone = None if frozen else self._reader.model.module.base_model
        self.head = nn.Linear(self._reader.width, 1, bias=False)
        nn.init.normal_(self.head.weight, std=0.01)
        # Sums of 1, the features and their squares, over all that it was trained on.
        self.register_buffer("spread", torch.zeros(3, self._reader.width, dtype=torch.float64))

    def forward(
        self, obs: Mapping[str, Tensor], action: None, next_obs: Mapping[str, Tensor], position_ids: Tensor
    ) -> Tensor:
        first, tokens, reply = (
            x.flatten().numpy(force=True) for x in (obs["token"], next_obs["token"], next_obs["reply"])
        )
        starts = np.flatnonzero(position_ids.flatten().numpy(force=True) == 0)
        spans = [(a, b) for a, b in zip(starts, [*starts[1:], len(tokens)], strict=True) if reply[a:b].any()]
        rewards = self.head.weight.new_zeros(len(tokens))
        if spans:  # Padding has no reply.
            self._reader.model.module.to(rewards.device).eval()
            rows = [np.array([np.r_[first[a], tokens[a:b]], np.r_[0, reply[a:b]]], np.int32) for a, b in spans]
            features = self._standardised(self._reader.features(rows, self.training).to(rewards.device))
            rewards[[b - 1 for _, b in spans]] = self.head(features)[:, 0]
        return rewards.view(position_ids.shape)

    def make_room(self, fragments: int) -> None:
        """Remembers enough features that no conversation of the dataset is read twice."""
        self._reader.capacity = max(_KEPT, 2 * fragments)

    def _standardised(self, features: Tensor) -> Tensor:
        """Standardises the features, since a few of a model's units are a hundred times as large as the rest."""
        if self.training:
            seen = features.detach().double()
            self.spread += torch.stack([torch.ones_like(seen), seen, seen.square()]).sum(dim=1)
        mean, square = self.spread[1:] / self.spread[0].clamp(min=1)
        deviation = (square - mean.square()).clamp(min=0).sqrt()
        return ((features - mean) / (deviation + 1e-2 * deviation.mean() + 1e-6)).float() / len(mean) ** 0.5


class _Reader:
    """The mean over the reply's tokens of a middle layer's state and of the last one's."""

    def __init__(self, name: str, frozen: bool) -> None:
        self.model = LanguageModel(load("AutoModelForCausalLM", name).requires_grad_(not frozen))
        self.width = self.model.pooled([[0]], [[1]], _layers).shape[1]
        self._frozen, self.capacity = frozen, _KEPT
        self._kept: OrderedDict[bytes, Tensor] = OrderedDict()
        self._recent: OrderedDict[bytes, Tensor] = OrderedDict()

    def features(self, rows: Sequence[np.ndarray], keep: bool) -> Tensor:
        """Returns the features of (2, length) rows, which hold the tokens and whether each belongs to a reply."""
        if not self._frozen:
            return self._read(rows)
        keys = [row.tobytes() for row in rows]
        found = {key: store[key] for store in (self._recent, self._kept) for key in keys if key in store}
        if missing := {key: row for key, row in zip(keys, rows, strict=True) if key not in found}:
            found |= {
                key: own.clone() for key, own in zip(missing, self._read(list(missing.values())).cpu(), strict=True)
            }
        store, limit = (self._kept, self.capacity) if keep else (self._recent, _RECENT)
        store.update(found)
        while len(store) > limit:
            store.popitem(last=False)
        return torch.stack([found[key] for key in keys])

    def _read(self, rows: Sequence[np.ndarray]) -> Tensor:
        return self.model.pooled([row[0] for row in rows], [row[1] for row in rows], _layers)


def _layers(states: Any) -> Tensor:
    return torch.cat([states[2 * len(states) // 3], states[-1]], dim=-1)
