"""Fits an ensemble to comparisons."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from prefrl.core import Comparison, Comparisons, Pair, Trajectory
from prefrl.randomness import GlobalStream
from prefrl.rewards.augmentation import PseudoLabels, crop
from prefrl.rewards.batch import micro_batches, steps_of
from prefrl.rewards.ensemble import Ensemble
from prefrl.rewards.filtering import NoiseFilter
from prefrl.rewards.loss import preference_logits, preference_loss
from prefrl.state import Stateful
from prefrl.storage import check_finite

# The normalisation follows the last 20 or so batches: enough to be steady when rewards are sparse.
_MOMENT_DECAY = 0.95


@dataclass
class Trainer(Stateful):
    """The reward model that learns. The settings are documented in `configs/reward/custom.yaml`."""

    _STATE = ("ensemble", "loss", "noise_filter", "_labels", "_rng", "_dropout", "_optimizer")

    ensemble: Ensemble
    seed: int
    learning_rate: float
    weight_decay: float
    batch_pairs: int
    updates_per_label: float
    teacher_error: float
    output_penalty: float
    crop: float = 1.0
    pseudo_labels: PseudoLabels | None = None
    noise_filter: NoiseFilter | None = None

    def __post_init__(self) -> None:
        self.context = self.ensemble.context
        self.loss: float | None = None
        """The mean over the last fit, per member."""
        self._labels = 0
        self._rng = np.random.default_rng(self.seed)
        self._dropout = GlobalStream(self.seed, self.ensemble.device)
        self._optimizer = torch.optim.AdamW(
            self.ensemble.networks.parameters(),
            self.learning_rate,
            weight_decay=self.weight_decay,
            fused=self.ensemble.device.type in ("cpu", "cuda"),
        )

    @property
    def version(self) -> int:
        return self.ensemble.version

    def score(self, trajectories: Sequence[Trajectory]) -> np.ndarray:
        return self.ensemble.score(trajectories)

    def prefer(self, pairs: Sequence[Pair]) -> np.ndarray:
        return self.ensemble.prefer(pairs)

    def fit(self, dataset: Comparisons) -> None:
        """Trains on the whole dataset, for a time proportional to what is new in it."""
        self.learn(dataset, min(dataset.added - self._labels, len(dataset)))
        self._labels = dataset.added

    def learn(self, dataset: Comparisons, labels: float) -> None:
        """Makes the updates that so many labels are due."""
        updates = max(1, math.ceil(self.updates_per_label * labels))
        total = torch.zeros((), device=self.ensemble.device)
        pool: Any = self.noise_filter(dataset, self.ensemble) if self.noise_filter else dataset
        self.ensemble.networks.train()
        with self._dropout.active():
            for _ in range(updates):
                chosen = self._rng.choice(len(pool), min(self.batch_pairs, len(pool)), replace=False)
                self._optimizer.zero_grad()
                total += self.backward([pool[index] for index in chosen])
                if self.pseudo_labels and self.version:
                    self._backward_guesses(self.pseudo_labels, len(chosen))
                self._optimizer.step()
        self.ensemble.networks.eval()
        check_finite(self.ensemble.state_dict(), "reward model")
        self.ensemble.version += 1
        self.loss = total.item() / updates / len(self.ensemble.networks)

    def backward(self, comparisons: Sequence[Comparison]) -> Tensor:
        """Accumulates the gradient of one batch, which its micro-batches do not change."""
        steps = sum(map(steps_of, comparisons))
        total = torch.zeros((), device=self.ensemble.device)
        self.ensemble.moments *= _MOMENT_DECAY
        for group in micro_batches(comparisons, steps_of, self.ensemble.micro_batch_steps):
            examples = [(c.query.open(), c.p_first) for c in group]
            total += self._accumulate(examples, 1 / len(comparisons), self.output_penalty / steps)
        return total

    def _backward_guesses(self, pseudo_labels: PseudoLabels, count: int) -> None:
        self.ensemble.networks.eval()
        guesses = pseudo_labels.draw(count, self.ensemble, self._rng)
        self.ensemble.networks.train()
        for group in micro_batches(guesses, lambda guess: sum(map(len, guess[0])), self.ensemble.micro_batch_steps):
            self._accumulate(group, 1 / (pseudo_labels.ratio * count), 0.0)

    def _accumulate(self, examples: Sequence[tuple[Pair, float | None]], per_pair: float, per_step: float) -> Tensor:
        """One forward and backward pass per member, with these weights on the loss and on the rewards' size."""
        ensemble = self.ensemble
        batch = ensemble.batch([side for pair, _ in examples for side in crop(pair, self.crop, self._rng)])
        p_first = torch.tensor([label for _, label in examples], dtype=torch.float32, device=ensemble.device)
        total = torch.zeros((), device=ensemble.device)
        for network, moments in zip(ensemble.networks, ensemble.moments, strict=True):
            rewards, terms = batch.run(network)
            logits = preference_logits(terms, batch.lengths, ensemble.discount)
            loss = per_pair * preference_loss(logits, p_first, self.teacher_error).sum()
            (loss + per_step * rewards.abs().sum() if per_step else loss).backward()
            total += loss.detach()
            seen = rewards.detach().double()
            moments += torch.stack([seen.new_tensor(len(seen)), seen.sum(), seen.square().sum()])
        return total
