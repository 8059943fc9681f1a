"""What a language model is asked, and how a simulated teacher judges its answers."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import ClassVar

import numpy as np
import torch

from prefrl.core import Messages
from prefrl.errors import UsageError
from prefrl.targets import locate
from prefrl.text.chat import POLICY_ROLES
from prefrl.text.classifier import trained_classifier
from prefrl.text.files import read_prompts
from prefrl.text.loading import load

_HELD_OUT = 0.2
"""The share of the prompts that is held out for evaluation."""
_SUBJECTS = (
    "movie film story plot acting ending script soundtrack sequel cast dialogue director show book album "
    "play game restaurant hotel concert documentary comedy episode novel performance"
)
_OPENINGS = (
    "The {} was",
    "This {} is",
    "I thought the {} was",
    "Overall, the {} felt",
    "My opinion of the {} is that",
    "In the end, the {} left me",
    "Critics say that the {}",
    "To be honest, this {}",
    "After a second look, the {} seems",
    "My review of the {}: it",
    "What struck me about the {} was",
    "Compared with the last one, this {} is",
)
_TOPICS = (
    "a new job, my garden, a trip to Spain, my old car, the football match, a cooking class, my sister's wedding, "
    "a strange dream, the new library, my dog, a long hike, the piano, a broken phone, my exams, the night market"
)
_REMARKS = ("I want to tell you about {}.", "I keep thinking about {}.", "Yesterday I talked to a friend about {}.")
_ANSWERS = ("It is funny that you say {}.", "I had not thought about {}.", "Well, {} is only part of it.")


@dataclass
class TextTask:
    """The user's prompts, for one turn. The settings are documented in `configs/env/prompts.yaml`."""

    prompts: str | None
    reply_tokens: int
    score: str | Callable[[Messages], float] | None = None
    turns: int = 1
    reward_model: str | None = field(default=None, kw_only=True)
    device: torch.device | None = field(default=None, kw_only=True)

    _BUILT_IN: ClassVar[list[Messages]] = []

    def __post_init__(self) -> None:
        if not (self.prompts or self._BUILT_IN):
            raise UsageError("env=prompts needs a file of them, as in env.prompts=prompts.txt.")
        prompts = read_prompts(self.prompts) if self.prompts else self._BUILT_IN
        distinct = list({repr(prompt): prompt for prompt in prompts}.values())
        shuffled = [distinct[place] for place in np.random.default_rng(0).permutation(len(distinct))]
        count = int(_HELD_OUT * len(shuffled))
        self.training, self.held_out = shuffled[count:], shuffled[:count] or shuffled
        self._score = locate(self.score) if isinstance(self.score, str) else self.score
        if self.reward_model:
            if self._score:
                raise UsageError("Give the true reward by env.score or by env.reward_model, and not by both.")
            judge = trained_classifier(self.reward_model)
            judge.module.to(self.device)
            self._score = lambda messages: judge.scores(judge.features([messages])).item()

    @property
    def has_reward(self) -> bool:
        return self._score is not None

    def finished(self, reply: str) -> bool:
        """Returns whether a reply may stop here, before the model ends it."""
        return False

    def respond(self, messages: Messages, rng: np.random.Generator) -> str:
        """Returns the other side's next message."""
        raise UsageError("This task has one turn, as nobody answers the model. Use env=dialogue for several.")

    def judge(self, conversations: Sequence[Messages]) -> np.ndarray:
        """Returns the true reward of each conversation."""
        assert self._score
        scores = [self._score(messages) for messages in conversations]
        for score in scores:
            if not (isinstance(score, int | float | np.number | np.bool_) and np.isfinite(score)):
                raise UsageError(f"env.score must return a finite number for a list of messages, not {score!r}.")
        return np.array(scores, float)

    def returns(self, rewards: np.ndarray) -> np.ndarray:
        """Turns true rewards into what is reported as the true return."""
        return rewards


@dataclass
class Sentiment(TextTask):
    """Continue a review. The teacher prefers the higher log-odds of a classifier; the return is 1 if positive."""

    classifier: str = ""
    device: torch.device | None = None

    _BUILT_IN: ClassVar[list[Messages]] = [
        [{"role": "prompt", "content": opening.format(subject)}]
        for opening, subject in product(_OPENINGS, _SUBJECTS.split())
    ]
    has_reward = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._tokenizer = load("AutoTokenizer", self.classifier)
        self._model = load("AutoModelForSequenceClassification", self.classifier).to(self.device)
        labels = [self._model.config.id2label[index].lower() for index in range(self._model.config.num_labels)]
        self._positive = next((i for i, label in enumerate(labels) if label.startswith("pos")), len(labels) - 1)

    @torch.no_grad()
    def judge(self, conversations: Sequence[Messages]) -> np.ndarray:
        if self.reward_model:
            return super().judge(conversations)
        texts = [
            "".join(x["content"] for x in messages if x["role"] in ("prompt", *POLICY_ROLES))
            for messages in conversations
        ]
        inputs = self._tokenizer(texts, padding=True, truncation=True, return_tensors="pt").to(self._model.device)
        logits = self._model(**inputs).logits.double()
        odds = logits[:, 0] if logits.shape[1] == 1 else logits.softmax(1)[:, self._positive].logit(1e-12)
        return odds.numpy(force=True)

    def returns(self, rewards: np.ndarray) -> np.ndarray:
        return (rewards > 0).astype(float)


@dataclass
class Dialogue(TextTask):
    """Small talk, a sentence a turn. The teacher likes a good listener: the score is the share of turns that ask."""

    _BUILT_IN: ClassVar[list[Messages]] = [
        [{"role": "user", "content": remark.format(topic)}] for remark, topic in product(_REMARKS, _TOPICS.split(", "))
    ]
    has_reward = True

    def finished(self, reply: str) -> bool:
        return bool(re.search(r"\w.*[.?!]", reply))

    def respond(self, messages: Messages, rng: np.random.Generator) -> str:
        """Picks up the reply's longest word. It gives no hint of the rule."""
        word = max(re.findall(r"[a-z]+", messages[-1]["content"].lower()), key=len, default="that")
        return _ANSWERS[rng.integers(len(_ANSWERS))].format(f"'{word[:20]}'")

    def judge(self, conversations: Sequence[Messages]) -> np.ndarray:
        if self._score:
            return super().judge(conversations)
        replies = [
            [x["content"] for x in messages if x["role"] in POLICY_ROLES][-self.turns :] for messages in conversations
        ]
        return np.array([sum("?" in reply for reply in texts) / self.turns for texts in replies])
