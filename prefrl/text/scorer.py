"""A reward network that is a stock sequence classifier, and so can come from transformers and go back to it."""

import json
from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakValueDictionary

import torch
from gymnasium import Space
from torch import Tensor, nn

from prefrl.compute.encoders import Narrowing
from prefrl.config.parts import RewardLoraSettings
from prefrl.core import Messages
from prefrl.text.adapters import adapt, recomputing
from prefrl.text.classifier import Classifier
from prefrl.text.features import FeatureCache, centre_and_unit, observe, standardised
from prefrl.text.network import require_text

_frozen: WeakValueDictionary[str, Classifier] = WeakValueDictionary()
"""The members of an ensemble share a backbone that does not learn."""


class ConversationReward(Narrowing):
    """Scores whole conversations, in its own model's tokens. `configs/reward/tokens.yaml` has the settings.

    The score is that of the model's own head, which stays as it is, plus a learned head that starts at zero.
    """

    spread: Tensor

    def __init__(
        self,
        observation_space: Space,
        model: str | None,
        frozen: bool,
        *,
        context: int | None = None,
        kwargs: Mapping[str, Any] | None = None,
        lora: Mapping[str, Any] | None = None,
        gradient_checkpointing: bool = False,
    ) -> None:
        super().__init__()
        model, options = require_text(observation_space, model), dict(kwargs or {})
        self._lora = RewardLoraSettings.model_validate(lora) if lora and lora["rank"] else None
        self._learns = bool(self._lora) or not frozen
        self._recomputes = gradient_checkpointing and self._learns
        if self._lora:
            self.reader = Classifier(model, options, context)
            adapt(self.reader.module, self._lora, "reward.network.lora")
        elif self._learns:  # bfloat16 weights would round most steps away.
            self.reader = Classifier(model, {**options, "dtype": torch.float32}, context)
            self.reader.module.base_model.requires_grad_(True)
        else:
            key = repr((model, options, context))
            with torch.random.fork_rng(devices=[]):  # Loading draws numbers, and sharing does not.
                self.reader = _frozen.get(key) or _frozen.setdefault(key, Classifier(model, options, context))
        self.fragment_cache, width = FeatureCache(), self.reader.head.in_features
        learned = {name: weight for name, weight in self.reader.module.named_parameters() if weight.requires_grad}
        self.backbone = nn.ParameterDict({name.replace(".", "/"): weight for name, weight in learned.items()})
        self.head = nn.Linear(width, 1, bias=False)
        nn.init.zeros_(self.head.weight) if self.reader.trained else nn.init.normal_(self.head.weight, std=0.01)
        self.register_buffer("spread", torch.zeros(3, width, dtype=torch.float64))

    def forward(self, conversations: Sequence[Messages]) -> Tensor:
        reader, device = self.reader, self.head.weight.device
        if reader.module.device != device or self._learns:
            reader.module.to(device)
        if self._learns:
            narrow = torch.autocast(device.type, torch.bfloat16, self.narrow and self.training)
            with narrow, recomputing(reader.module, self._recomputes and self.training):
                features = reader.features(conversations)
        else:
            contents = [json.dumps(messages).encode() for messages in conversations]
            features = self.fragment_cache.get(
                contents, lambda new: reader.features([conversations[i] for i in new]), self.training
            ).to(device)
        if self.training:
            observe(self.spread, features)
        return reader.scores(features) + self.head(standardised(features, self.spread))[:, 0]

    def text_of(self, conversation: Messages) -> str:
        """Returns a conversation exactly as the model reads it."""
        return self.reader.chat.tokenizer.decode(self.reader.tokens(conversation))

    def separate_rates(self) -> dict[nn.Parameter, float]:
        return dict.fromkeys(self.backbone.values(), self._lora.learning_rate) if self._lora else {}

    def linear_head(self) -> tuple[Tensor, Tensor]:
        """Returns the weights and the bias that the learned head amounts to, on features that are not standardised."""
        centre, unit = centre_and_unit(self.spread)
        weights = self.head.weight[0].detach() / unit / len(unit) ** 0.5
        return weights, -weights @ centre
