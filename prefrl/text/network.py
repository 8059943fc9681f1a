"""A reward network over tokens: a linear head on the mean of a pretrained model's states over the replies."""

from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor, nn

from prefrl.errors import UsageError
from prefrl.text.adapters import recomputing
from prefrl.text.features import FeatureCache, observe, standardised
from prefrl.text.loading import load
from prefrl.text.model import LanguageModel

_frozen: WeakValueDictionary[str, "_Reader"] = WeakValueDictionary()
"""The members of an ensemble share a backbone that does not learn."""


def require_text(observation_space: Space, model: str | None) -> str:
    if model is None or set(getattr(observation_space, "spaces", ())) != {"token", "reply"}:
        raise UsageError("reward=tokens reads text. For other tasks, use reward=mlp, cnn or transformer.")
    return model


class TokenReward(nn.Module):
    """Rewards a conversation at its last token. The settings are documented in `configs/reward/tokens.yaml`."""

    inputs = ("obs", "next_obs")
    spread: Tensor

    def __init__(
        self,
        observation_space: Space,
        model: str | None,
        frozen: bool,
        *,
        kwargs: Mapping[str, Any] | None = None,
        gradient_checkpointing: bool = False,
    ) -> None:
        super().__init__()
        model, options = require_text(observation_space, model), dict(kwargs or {})
        if frozen:
            key = repr((model, options))
            self._reader = _frozen.get(key) or _frozen.setdefault(key, _Reader(model, True, options))
        else:
            self._reader = _Reader(model, False, {**options, "dtype": torch.float32})
        self._recomputes = gradient_checkpointing and not frozen
        self.fragment_cache = FeatureCache()
        self.backbone = None if frozen else self._reader.model.module.base_model
        self.head = nn.Linear(self._reader.width, 1, bias=False)
        nn.init.normal_(self.head.weight, std=0.01)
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
            with recomputing(self._reader.model.module, self._recomputes and self.training):
                features = self._reader.features(rows, self.fragment_cache, self.training).to(rewards.device)
            if self.training:
                observe(self.spread, features)
            rewards[[b - 1 for _, b in spans]] = self.head(standardised(features, self.spread))[:, 0]
        return rewards.view(position_ids.shape)


class _Reader:
    """The mean over the reply's tokens of a middle layer's state and of the last one's."""

    def __init__(self, name: str, frozen: bool, options: Mapping[str, Any]) -> None:
        self.model = LanguageModel(load("AutoModelForCausalLM", name, **options).requires_grad_(not frozen))
        self.width = self.model.pooled([[0]], [[1]], _layers).shape[1]
        self._frozen = frozen

    def features(self, rows: Sequence[np.ndarray], cache: FeatureCache, keep: bool) -> Tensor:
        """Returns the features of (2, length) rows, which hold the tokens and whether each belongs to a reply."""
        if not self._frozen:
            return self._read(rows)
        return cache.get([row.tobytes() for row in rows], lambda new: self._read([rows[i] for i in new]), keep)

    def _read(self, rows: Sequence[np.ndarray]) -> Tensor:
        return self.model.pooled([row[0] for row in rows], [row[1] for row in rows], _layers)


def _layers(states: Any) -> Tensor:
    return torch.cat([states[2 * len(states) // 3], states[-1]], dim=-1)
