"""Fits an ensemble to comparisons."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from prefrl.core import Comparison, Comparisons, Pair, Trajectory
from prefrl.randomness import GlobalStream
from prefrl.rewards.batch import micro_batches
from prefrl.rewards.ensemble import Ensemble
from prefrl.rewards.loss import preference_logits, preference_loss
from prefrl.storage import check_finite

# The normalisation follows the last 20 or so batches: enough to be steady when rewards are sparse.
_MOMENT_DECAY = 0.95


@dataclass
class Trainer:
    """The reward model that learns. The settings are documented in `configs/reward/custom.yaml`."""

    ensemble: Ensemble
    seed: int
    learning_rate: float
    weight_decay: float
    batch_pairs: int
    updates_per_label: float
    teacher_error: float
    output_penalty: float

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
        updates = max(1, math.ceil(self.updates_per_label * min(dataset.added - self._labels, len(dataset))))
        self._labels = dataset.added
        total = torch.zeros((), device=self.ensemble.device)
        self.ensemble.networks.train()
        with self._dropout.active():
            for _ in range(updates):
                chosen = self._rng.choice(len(dataset), min(self.batch_pairs, len(dataset)), replace=False)
                self._optimizer.zero_grad()
                total += self.backward([dataset[index] for index in chosen])
                self._optimizer.step()
        self.ensemble.networks.eval()
        check_finite(self.ensemble.state_dict(), "reward model")
        self.ensemble.version += 1
        self.loss = total.item() / updates / len(self.ensemble.networks)

    def backward(self, comparisons: Sequence[Comparison]) -> Tensor:
        """Accumulates the gradient of one batch, which its micro-batches do not change."""
        ensemble = self.ensemble
        sizes = [len(c.query.first) + len(c.query.second) for c in comparisons]
        steps = sum(sizes)
        total = torch.zeros((), device=ensemble.device)
        ensemble.moments *= _MOMENT_DECAY
        for group in micro_batches(comparisons, sizes, ensemble.micro_batch_steps):
            batch = ensemble.batch([side.open() for c in group for side in (c.query.first, c.query.second)])
            p_first = torch.tensor([c.p_first for c in group], dtype=torch.float32, device=ensemble.device)
            for network, moments in zip(ensemble.networks, ensemble.moments, strict=True):
                rewards, terms = batch.run(network)
                logits = preference_logits(terms, batch.lengths, ensemble.discount)
                loss = preference_loss(logits, p_first, self.teacher_error).sum() / len(comparisons)
                (loss + self.output_penalty * rewards.abs().sum() / steps).backward()
                total += loss.detach()
                seen = rewards.detach().double()
                moments += torch.stack([seen.new_tensor(len(seen)), seen.sum(), seen.square().sum()])
        return total
