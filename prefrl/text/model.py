"""A causal language model that reads many sequences in one row."""

import inspect
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from prefrl.sequences import Merged, block_causal_mask, collate, pack, segment_sum, shifted_mask

logger = logging.getLogger(__name__)

ROW_TOKENS = 512
"""The usual width of a packed row, in tokens. Wider ones would spend more on masked attention than they save."""


def max_tokens_of(config: Any) -> int:
    """Returns the length of the longest sequence that a model can read."""
    return getattr(config.get_text_config(), "max_position_embeddings", None) or 2048


def maskable_tokens_of(config: Any) -> int:
    """Returns the length of the longest sequence that may share a row, since our masks know no sliding window."""
    return min(max_tokens_of(config), getattr(config.get_text_config(), "sliding_window", None) or 2**31)


def masked_inputs(module: Any, tokens: Any, positions: Any, visible: Any) -> dict[str, Tensor]:
    """Returns a model's inputs for one row. `visible`, if given, is (tokens, cached + tokens)."""
    inputs = {"input_ids": torch.tensor(tokens, dtype=torch.int64, device=module.device)[None]}
    if visible is not None:
        hidden = ~torch.as_tensor(visible, device=module.device)
        mask = torch.zeros_like(hidden, dtype=module.dtype).masked_fill_(hidden, torch.finfo(module.dtype).min)
        inputs["position_ids"] = torch.tensor(positions, dtype=torch.int64, device=module.device)[None]
        inputs["attention_mask"] = mask[None, None]
    return inputs


def agree(found: Tensor, expected: Tensor, dtype: torch.dtype) -> bool:
    """Returns whether two outputs of a model differ by rounding alone."""
    gaps = (found - expected).abs() / expected.std()
    # In bfloat16, rounding moves SmolLM2's logits by 0.03 on average and 0.25 at worst. A leak moves them by 0.6.
    return bool(gaps.max() <= 1e-3 if dtype == torch.float32 else gaps.mean() <= 0.1)


class LanguageModel:
    """Wraps a model of `AutoModelForCausalLM`, and turns its dropout off.

    Sequences that share a row are kept apart by an explicit mask and their own positions. Not every
    architecture honours those, so that is tried once. Where it fails, each sequence is read alone.
    """

    def __init__(self, module: Any) -> None:
        self.module = module.eval()
        self.max_tokens = maskable_tokens_of(module.config)
        """The length of the longest conversation that can be played. A longer text is read alone, with no mask."""
        arguments = inspect.signature(module.forward).parameters
        self._picks_logits = "logits_to_keep" in arguments
        self._cache_argument = "cache" if "cache" in arguments else "past_key_values"  # transformers renamed it.
        self.packs = self._can_pack()
        if not self.packs:
            logger.warning(
                "%s cannot share a row among sequences, so it reads each alone, slowly.", type(module).__name__
            )

    def logits(self, tokens: Any, wanted: Any, positions: Any = None, visible: Any = None, cache: Any = None) -> Tensor:
        """Returns the (wanted, vocabulary) logits at those places of one row.

        `visible` is (tokens, cached + tokens).
        """
        inputs, wanted = self._inputs(tokens, positions, visible, cache), self._tensor(wanted)
        if self._picks_logits:  # The vocabulary is half of a small model's arithmetic.
            return self.module(**inputs, logits_to_keep=wanted).logits[0].float()
        return self.module(**inputs).logits[0, wanted].float()

    def logprobs(self, samples: Sequence[Merged]) -> Iterator[tuple[Tensor, Tensor]]:
        """Yields, for each packed row, the log-probability of each response token and the place of its sample."""
        return ((logprobs, owners) for _, logprobs, owners in self.distributions(samples))

    def distributions(self, samples: Sequence[Merged]) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yields the same as `logprobs`, after the (tokens, vocabulary) log-probabilities of every possible token."""
        for row in self._rows([x.tokens for x in samples], [x.loss_mask for x in samples]):
            before = np.flatnonzero(shifted_mask(row["selected"], row["position_ids"]))
            everything = self.logits(row["tokens"], before, *self._apart(row)).log_softmax(1)
            said = everything.gather(1, self._tensor(row["tokens"][before + 1])[:, None])[:, 0]
            yield everything, said, self._tensor(row["owners"][before])

    def pooled(self, tokens: Sequence[Any], selected: Sequence[Any], read: Callable[[Any], Tensor]) -> Tensor:
        """Returns the (sequences, features) mean over selected tokens of what `read` makes of all layers' states."""
        features, owners = [], []
        for row in self._rows(tokens, selected):
            output = self.module.base_model(**self._inputs(row["tokens"], *self._apart(row)), output_hidden_states=True)
            places = np.flatnonzero(row["selected"])
            features.append(read(output.hidden_states)[0, self._tensor(places)].float())
            owners.append(row["owners"][places])
        owner = np.concatenate(owners)
        counts = np.bincount(owner, minlength=len(tokens))
        sums = segment_sum(torch.cat(features)[self._tensor(np.argsort(owner, kind="stable"))], counts)
        return sums / self._tensor(counts.clip(1))[:, None]

    def new_cache(self) -> Any:
        from transformers import DynamicCache

        return DynamicCache()

    def _rows(self, tokens: Sequence[Any], selected: Sequence[Any]) -> Iterator[dict[str, np.ndarray]]:
        """Yields the packed rows, without their padding."""
        together = [place for place, sequence in enumerate(tokens) if self.packs and len(sequence) <= self.max_tokens]
        alone = [[place] for place in sorted(set(range(len(tokens))) - set(together))]
        for group in filter(None, [together, *alone]):
            lengths = [len(tokens[place]) for place in group]
            packing = pack(lengths, max(min(ROW_TOKENS, self.max_tokens), *lengths))
            rows = collate(packing, {"tokens": [tokens[i] for i in group], "selected": [selected[i] for i in group]})
            rows["owners"] = np.array(group)[packing.indices[rows["segment_ids"]]]
            for number, segments in enumerate(rows["segment_ids"]):
                yield {name: column[number, segments >= 0] for name, column in rows.items()}

    def _apart(self, row: dict[str, np.ndarray]) -> tuple[Any, Any]:
        positions = row["position_ids"]
        return (
            (positions, block_causal_mask(positions))
            if self.packs and len(positions) <= self.max_tokens
            else (None, None)
        )

    def _inputs(self, tokens: Any, positions: Any, visible: Any, cache: Any = None) -> dict[str, Any]:
        inputs = {**masked_inputs(self.module, tokens, positions, visible), "use_cache": cache is not None}
        return inputs if cache is None else {**inputs, self._cache_argument: cache}

    def _tensor(self, integers: Any) -> Tensor:
        return torch.tensor(integers, dtype=torch.int64, device=self.module.device)

    @torch.no_grad()
    def _can_pack(self) -> bool:
        """Returns whether packing keeps the logits. The test's long sequence also exposes local attention."""
        other = min(self.max_tokens, 300)
        tokens = np.random.default_rng(0).integers(self.module.get_input_embeddings().num_embeddings, size=6 + other)
        places = np.r_[:3, other + 3 : other + 6]
        owners, positions = np.isin(np.arange(len(tokens)), places), np.r_[:3, :other, 3:6]
        visible = np.tril(owners[:, None] == owners)
        expected, cache = self.logits(tokens[places], [5]), self.new_cache()
        try:
            self.logits(tokens[:-1], [0], positions[:-1], visible[:-1, :-1], cache)
            found = self.logits(tokens[-1:], [0], positions[-1:], visible[-1:], cache)
        except (AssertionError, AttributeError, IndexError, RuntimeError, TypeError, ValueError):
            return False
        return agree(found, expected, self.module.dtype)
