"""A model of `AutoModelForSequenceClassification` with one output, read up to its last layer."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from prefrl.core import Messages
from prefrl.errors import UsageError
from prefrl.sequences import pack
from prefrl.text.chat import Chat
from prefrl.text.loading import has_head, load
from prefrl.text.model import ROW_TOKENS, agree, maskable_tokens_of, masked_inputs, max_tokens_of

logger = logging.getLogger(__name__)


class Classifier:
    """Wraps a sequence classifier. A language model without such a head gets one whose weights are zero.

    Where the head reads the last token of a causal model, sequences are packed, and two neighbours that begin alike
    share that beginning. That is tried once. Any other model reads each sequence alone.
    """

    def __init__(self, name: str, options: Mapping[str, Any], max_tokens: int | None = None) -> None:
        config = load("AutoConfig", name, **options)
        self.trained = has_head(config)
        if self.trained and config.num_labels != 1:
            raise UsageError(f"{name} has {config.num_labels} outputs, but a reward model has one.")
        self.chat = Chat(tokenizer := load("AutoTokenizer", name, **options))
        self.module = load("AutoModelForSequenceClassification", name, **options, num_labels=1).requires_grad_(False)
        self.head = [part for part in self.module.modules() if isinstance(part, nn.Linear)][-1]
        for weight in () if self.trained else self.head.parameters():
            weight.zero_()
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        text_config = self.module.config.get_text_config()
        if text_config.pad_token_id is None:
            text_config.pad_token_id = tokenizer.pad_token_id
        self._padding = text_config.pad_token_id
        self.max_tokens = min(max_tokens_of(config), tokenizer.model_max_length, max_tokens or 2**31)
        self._maskable, self._warned = min(self.max_tokens, maskable_tokens_of(config)), False
        self.packs = self._can_pack()

    def tokens(self, messages: Messages) -> np.ndarray:
        """Returns the ids that the model reads. Of a conversation that is too long, it reads the end."""
        tokens = self.chat.whole(messages)
        if len(tokens) > self.max_tokens:
            if not self._warned:
                logger.warning("The reward model reads only the last %d tokens of a conversation.", self.max_tokens)
            tokens, self._warned = self.chat.whole(messages, self.max_tokens), True
        return np.array(tokens)

    def features(self, conversations: Sequence[Messages]) -> Tensor:
        """Returns the (conversations, features) inputs of the head."""
        sequences = [self.tokens(messages) for messages in conversations]
        short = [place for place, tokens in enumerate(sequences) if self.packs and len(tokens) <= self._maskable]
        packed = dict(zip(short, self._packed([sequences[x] for x in short]), strict=True)) if short else {}
        return torch.stack(
            [packed[x] if x in packed else self._alone(tokens) for x, tokens in enumerate(sequences)]
        ).float()

    def scores(self, features: Tensor) -> Tensor:
        """Returns what the model's own head makes of the features."""
        bias = 0.0 if self.head.bias is None else self.head.bias.float()
        return features @ self.head.weight[0].float() + bias

    def _alone(self, tokens: np.ndarray) -> Tensor:
        seen: list[Tensor] = []
        with self.head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0])):
            ids = torch.tensor(tokens, device=self.module.device)[None]
            self.module(input_ids=ids, attention_mask=torch.ones_like(ids))
        return seen[0] if seen[0].ndim == 1 else seen[0][len(self._unpadded(tokens)) - 1]

    def _unpadded(self, tokens: np.ndarray) -> np.ndarray:
        """Drops padding from the end, as transformers does. The padding token often marks the end of a text too."""
        return tokens[: max(np.flatnonzero(tokens != self._padding), default=0) + 1]

    def _packed(self, sequences: Sequence[np.ndarray]) -> Tensor:
        unpadded = [self._unpadded(tokens) for tokens in sequences]
        trees = [_tree(unpadded[first : first + 2]) for first in range(0, len(unpadded), 2)]
        lengths = [tree.shape[1] for tree in trees]
        packing, features = pack(lengths, max(ROW_TOKENS, *lengths)), dict[int, Tensor]()
        for members in np.split(packing.indices, packing.row_offsets[1:-1]):
            tokens, positions, branch = np.concatenate([trees[i] for i in members], axis=1)
            owner = np.repeat(members, [lengths[i] for i in members])
            visible = np.tril((owner[:, None] == owner) & ((branch[:, None] == branch) | (branch < 0)))
            states = self.module.base_model(**masked_inputs(self.module, tokens, positions, visible), use_cache=False)
            lasts = dict(zip((2 * owner + branch)[branch >= 0].tolist(), np.flatnonzero(branch >= 0), strict=True))
            features.update(zip(lasts, states.last_hidden_state[0, list(lasts.values())], strict=True))
        return torch.stack([features[place] for place in range(len(unpadded))])

    @torch.no_grad()
    def _can_pack(self) -> bool:
        """Returns whether packing keeps the outputs. The test has a long branch, which also exposes local attention."""
        size = self.module.get_input_embeddings().num_embeddings
        long = np.random.default_rng(0).integers(size, size=min(self._maskable, 300))
        short = np.r_[long[:3], long[-3:]]
        expected = self._alone(short).float()
        try:
            found = self._packed([long, short])[1].float()
        except (AssertionError, AttributeError, IndexError, RuntimeError, TypeError, ValueError):
            return False
        return found.shape == expected.shape and agree(found, expected, self.module.dtype)


def trained_classifier(name: str) -> Classifier:
    require_head(name)
    return Classifier(name, {})


def require_head(name: str) -> None:
    if not has_head(load("AutoConfig", name)):
        raise UsageError(f"{name} has no trained head. Give a model of AutoModelForSequenceClassification.")


def _tree(sequences: Sequence[np.ndarray]) -> np.ndarray:
    """Returns the (3, length) tokens, positions and branches of one or two sequences. Their shared trunk is -1."""
    most = min(map(len, sequences)) - 1
    trunk = min(np.flatnonzero(sequences[0][:most] != sequences[-1][:most]), default=most)
    parts = [(sequences[0][:trunk], 0, -1), *((tokens[trunk:], trunk, side) for side, tokens in enumerate(sequences))]
    return np.concatenate([[x, start + np.arange(len(x)), np.full(len(x), side)] for x, start, side in parts], axis=1)
