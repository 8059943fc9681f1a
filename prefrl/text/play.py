"""Plays a text task: each prompt is read once, and forked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from prefrl.core import Messages, Trajectory
from prefrl.errors import UsageError
from prefrl.rewards.batch import micro_batches
from prefrl.sequences import Merged, merge
from prefrl.text.chat import Chat, trajectory_of
from prefrl.text.conversations import Conversation, Executor, Sampler
from prefrl.text.model import LanguageModel
from prefrl.text.tasks import TextTask

_CACHE_TOKENS = 4_096
"""The most tokens in one executor. Each token's attention runs over the whole cache, masked or not."""
_TURN_ALLOWANCE = 64
"""The tokens that are kept free for each further message of the other side."""


@dataclass(frozen=True)
class Episode:
    sample: Merged
    messages: Messages
    true_reward: float | None = None

    def trajectory(self, group: int) -> Trajectory:
        """Returns the episode as a trajectory whose true reward falls on the last step."""
        steps = trajectory_of(self.sample, self.messages, group)
        if self.true_reward is None:
            return steps
        return replace(steps, privileged={"true_reward": np.r_[np.zeros(len(steps) - 1), self.true_reward]})


@dataclass
class Player:
    task: TextTask
    chat: Chat
    has_reward: bool

    def require_room(self, model: LanguageModel) -> None:
        for prompt in (*self.task.training, *self.task.held_out):
            if (length := len(self.chat.opening(self.chat.adapt(prompt)))) + self._room > model.max_tokens:
                raise UsageError(
                    f"The prompt {prompt[-1]['content'][:40]!r}... has {length} tokens, and its replies may take "
                    f"{self._room}, but the model reads {model.max_tokens}. Shorten it, or lower env.reply_tokens."
                )

    def play(
        self,
        model: LanguageModel,
        prompts: Sequence[Messages],
        forks: int,
        rng: np.random.Generator,
        samplers: Sequence[Sampler] = (),
    ) -> list[Episode]:
        """Plays `forks` episodes for each prompt, side by side."""
        opened = [(messages, self.chat.opening(messages)) for messages in map(self.chat.adapt, prompts)]
        episodes = []
        for group in micro_batches(opened, lambda opening: len(opening[1]) + forks * self._room, _CACHE_TOKENS):
            executor = Executor(model)
            roots = [executor.start(tokens, int(rng.integers(2**63))) for _, tokens in group]
            executor.read(roots)
            talks = {
                root.fork(): list(prompt) for root, (prompt, _) in zip(roots, group, strict=True) for _ in range(forks)
            }
            self._converse(executor, talks, rng, samplers)
            scores = self.task.judge(list(talks.values())).tolist() if self.has_reward else [None] * len(talks)
            episodes += [Episode(merge(x.turns), talks[x], score) for x, score in zip(talks, scores, strict=True)]
        return episodes

    def _converse(
        self,
        executor: Executor,
        talks: dict[Conversation, Messages],
        rng: np.random.Generator,
        samplers: Sequence[Sampler],
    ) -> None:
        """Plays all turns. A reply that is cut off ends its conversation."""
        chat, task, going = self.chat, self.task, list(talks)
        for left in reversed(range(task.turns)):
            turns = executor.reply(
                going,
                task.reply_tokens,
                lambda x, reply: chat.ends(reply, talks[x]) or task.finished(chat.text(reply)),
                samplers,
            )
            for conversation, turn in zip(going, turns, strict=True):
                before = list(talks[conversation])
                talks[conversation].append(chat.message(turn.response, before))
                if left and not turn.truncated:
                    answer = {"role": "user", "content": task.respond(talks[conversation], rng)}
                    conversation.prompt(chat.following(before, turn.response, [answer]))
                    talks[conversation].append(answer)
            going = [x for x, turn in zip(going, turns, strict=True) if not turn.truncated]

    @property
    def _room(self) -> int:
        return self.task.turns * (self.task.reply_tokens + _TURN_ALLOWANCE) - _TURN_ALLOWANCE


@torch.no_grad()
def divergences(samples: Sequence[Merged], reference: LanguageModel) -> np.ndarray:
    """Returns, in nats, how much likelier each sample's replies were than under `reference`.

    The mean estimates the KL.
    """
    totals = np.array([sample.logprobs.sum() for sample in samples], float)
    for logprobs, owners in reference.logprobs(samples):
        np.subtract.at(totals, owners.numpy(force=True), logprobs.numpy(force=True))
    return totals
