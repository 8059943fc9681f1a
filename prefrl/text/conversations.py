"""Conversations that fork, the samplers of their next tokens, and the executor that steps many in one forward pass."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from prefrl.errors import TrainingError, UsageError
from prefrl.sequences import Forkable, Turn
from prefrl.text.model import LanguageModel

Sampler = Callable[[Tensor, Sequence[int]], object]
"""A function that changes the next token's (vocabulary,) logits in place, given the tokens before it."""


@dataclass(frozen=True)
class Bias:
    """Adds to the logits of some token ids."""

    amounts: Mapping[int, float]

    def __call__(self, logits: Tensor, tokens: Sequence[int]) -> None:
        logits[list(self.amounts)] += logits.new_tensor(list(self.amounts.values()))


@dataclass(frozen=True)
class RepetitionPenalty:
    """Subtracts from the logits of the tokens that have occurred."""

    amount: float

    def __call__(self, logits: Tensor, tokens: Sequence[int]) -> None:
        logits[sorted(set(tokens))] -= self.amount


@dataclass(frozen=True)
class TopP:
    """Keeps the fewest tokens whose probabilities add up to `p` (Holtzman et al. 2020). At 0, the likeliest."""

    p: float

    def __call__(self, logits: Tensor, tokens: Sequence[int]) -> None:
        shares, order = logits.softmax(0).sort(descending=True)
        logits[order[1:]] = logits[order[1:]].masked_fill(shares.cumsum(0)[:-1] >= self.p, -torch.inf)


class Conversation:
    """A sequence of tokens that is being sampled. `Executor.start` makes it, and its `turns` are ready for `merge`."""

    def __init__(self, executor: "Executor", tokens: Sequence[int], seed: int) -> None:
        self.tokens: list[int] = []
        self.turns: list[Turn] = []
        self._executor = executor
        self._rng = np.random.default_rng(seed)
        self._logits = Forkable(np.empty(0))
        self._slots: list[int] = []  # Where the cache holds each token that the model has read.
        self.prompt(tokens)

    def prompt(self, tokens: Sequence[int]) -> None:
        """Adds context. The model reads it when the logits are next needed."""
        self.tokens += map(int, tokens)

    def fork(self, seed: int | None = None) -> "Conversation":
        """Shares the cache and the last logits. The child has a random stream of its own, and uses none of ours."""
        self._executor.read([self])
        child = copy.copy(self)
        child.tokens, child.turns, child._slots = list(self.tokens), list(self.turns), list(self._slots)
        child._logits = self._logits.fork()
        child._rng = self._rng.spawn(1)[0] if seed is None else np.random.default_rng(seed)
        return child

    @property
    def forked(self) -> bool:
        """Whether another conversation may see these logits."""
        return self._logits.forked and len(self._slots) == len(self.tokens)

    @property
    def logits(self) -> Tensor:
        """The logits of the next token, which may be changed. After a fork, the first look takes a private copy."""
        self._executor.read([self])
        return self._logits.write()

    def sample(self, samplers: Sequence[Sampler] = ()) -> tuple[int, float]:
        """Appends a token. Its log-probability is the one from before `samplers` had their say."""
        return self._take(*self._draw(samplers).tolist())

    def _draw(self, samplers: Sequence[Sampler]) -> Tensor:
        """Returns the total probability, a token and its log-probability, without waiting for the device."""
        logits = self.logits
        logprobs = logits.log_softmax(0)
        for sampler in samplers:
            sampler(logits, self.tokens)
        totals = (logits.softmax(0) if samplers else logprobs.exp()).cumsum(0, dtype=torch.float64)
        token = torch.searchsorted(totals, totals[-1:] * self._rng.random(), right=True).clamp(max=len(totals) - 1)
        return torch.cat([totals[-1:], token, logprobs[token]])

    def _take(self, total: float, token: float, logprob: float) -> tuple[int, float]:
        if not total > 0:
            raise TrainingError("The logits are NaN, or rule out every token. Try a lower learning rate.")
        self.tokens.append(int(token))
        return int(token), logprob


class Executor:
    """Steps conversations together. They all lie in one row of one cache, and a mask shows each its own past.

    A fork therefore copies nothing, and no conversation can write where another reads. The cache
    only grows, and belongs to the weights that filled it: make a new executor for each batch.
    """

    def __init__(self, model: LanguageModel) -> None:
        self._model = model
        self._cache = model.new_cache()
        self._size = 0

    def start(self, tokens: Sequence[int], seed: int = 0) -> Conversation:
        if not len(tokens):
            raise UsageError("A conversation needs at least one token to start from.")
        return Conversation(self, tokens, seed)

    @torch.no_grad()
    def read(self, conversations: Sequence[Conversation]) -> None:
        """Makes one forward pass over whatever these conversations have not read yet."""
        behind = [x for x in dict.fromkeys(conversations) if len(x._slots) < len(x.tokens)]
        if not behind:
            return
        if any(x._executor is not self for x in behind):
            raise UsageError("A conversation can be stepped only by the executor that started it.")
        if (longest := max(len(x.tokens) for x in behind)) > self._model.max_tokens:
            raise UsageError(f"A conversation has {longest} tokens, but the model reads {self._model.max_tokens}.")
        unread = [range(len(x._slots), len(x.tokens)) for x in behind]
        ends = np.cumsum([len(positions) for positions in unread])
        visible = np.zeros((ends[-1], self._size + ends[-1]), bool)
        for conversation, positions, end in zip(behind, unread, ends.tolist(), strict=True):
            conversation._slots += range(self._size + end - len(positions), self._size + end)
            visible[end - len(positions) : end, conversation._slots] = True
        if self._model.packs:
            tokens = [token for x, places in zip(behind, unread, strict=True) for token in x.tokens[places.start :]]
            causal = np.tril(visible, self._size)
            logits = list(self._model.logits(tokens, ends - 1, np.concatenate(unread), causal, self._cache))
        else:
            logits = [self._model.logits(x.tokens, [len(x.tokens) - 1])[0] for x in behind]
        self._size += int(ends[-1])
        for conversation, last_logits in zip(behind, logits, strict=True):
            conversation._logits.set(last_logits)

    def reply(
        self,
        conversations: Sequence[Conversation],
        max_tokens: int,
        stop: Callable[[Conversation, Sequence[int]], bool] | None = None,
        samplers: Sequence[Sampler] = (),
    ) -> list[Turn]:
        """Samples each conversation's turn, until `stop` accepts the unfinished reply or `max_tokens` truncates it."""
        replies: dict[Conversation, list[int]] = {x: [] for x in conversations}
        logprobs: dict[Conversation, list[float]] = {x: [] for x in conversations}
        talking = list(replies)
        for _ in range(max_tokens):
            self.read(talking)
            draws = torch.stack([x._draw(samplers) for x in talking]).tolist() if talking else []
            for conversation, draw in zip(talking, draws, strict=True):
                token, logprob = conversation._take(*draw)
                replies[conversation].append(token)
                logprobs[conversation].append(logprob)
            talking = [x for x in talking if not (stop and stop(x, replies[x]))]
        for x, reply in replies.items():
            context = x.tokens[sum(len(t.context) + len(t.response) for t in x.turns) : len(x.tokens) - len(reply)]
            x.turns.append(Turn(context, reply, np.array(logprobs[x], np.float32), truncated=x in talking))
        return [x.turns[-1] for x in conversations]
