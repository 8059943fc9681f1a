"""Fits an ensemble to comparisons."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from prefrl.compute.hardware import Hardware
from prefrl.compute.randomness import GlobalStream, derive_seed
from prefrl.config.parts import TrainerSettings
from prefrl.config.sections import MethodSettings
from prefrl.core import Candidates, Comparison, Comparisons, Pair, Trajectory
from prefrl.errors import UsageError
from prefrl.formats.signature import Signature
from prefrl.formats.state import Checkpointed, Stateful
from prefrl.formats.storage import check_finite
from prefrl.losses import Loss
from prefrl.losses.bradley_terry import fragment_returns
from prefrl.rewards.augmentation import PseudoLabels, crop
from prefrl.rewards.batch import micro_batches, steps_of
from prefrl.rewards.ensemble import Ensemble
from prefrl.rewards.filtering import NoiseFilter
from prefrl.rewards.saved import make_network
from prefrl.targets import build_callable

# The normalisation follows the last 20 or so batches: enough to be steady when rewards are sparse.
_MOMENT_DECAY = 0.95


@dataclass(frozen=True, kw_only=True)
class RewardContext:
    """What a reward model that learns is told about its task and its run."""

    signature: Signature
    hardware: Hardware
    seed: int
    context: int
    """The length of the longest fragment."""
    centre: bool
    """Whether the mean reward may be subtracted, which is safe only at a fixed horizon."""
    method: MethodSettings
    module: nn.Module | None = None
    """A finished network that takes the place of `reward.network`."""


@dataclass(kw_only=True)
class Trainer(Stateful):
    """An ensemble of networks, trained by gradient descent. `configs/reward/custom.yaml` explains the settings."""

    _STATE: ClassVar[tuple[str, ...]] = (
        *("ensemble", "loss", "noise_filter", "_labels", "_rng", "_dropout", "_optimizer", "_learned_loss"),
    )

    settings: TrainerSettings
    run: RewardContext

    def __post_init__(self) -> None:
        settings, run = self.settings, self.run
        with GlobalStream(run.seed, run.hardware.device).active():
            self.ensemble = self._build_ensemble()
            self.criterion: Loss = build_callable(settings.loss, "reward.loss", 3, teacher_error=settings.teacher_error)
        if not callable(self.criterion):
            raise UsageError(
                f"reward.loss must be callable as loss(first, second, p_first), unlike {self.criterion!r}."
            )
        self.context, self.members = self.ensemble.context, self.ensemble.members
        self.loss: float | None = None
        """The mean loss of the last fit, per member."""
        self.noise_filter = NoiseFilter() if run.method.filter else None
        self.pseudo_labels: PseudoLabels | None = None
        self._labels = 0
        seed = derive_seed(run.seed, "batches")
        self._rng = np.random.default_rng(seed)
        self._dropout = GlobalStream(seed, self.ensemble.device)
        self._learned_loss = self.criterion if isinstance(self.criterion, Checkpointed) else None
        own = self.criterion.to(self.ensemble.device).parameters() if isinstance(self.criterion, nn.Module) else ()
        self._optimizer = torch.optim.AdamW(
            [*self.ensemble.networks.parameters(), *own],
            settings.learning_rate,
            weight_decay=settings.weight_decay,
            fused=self.ensemble.device.type in ("cpu", "cuda"),
        )

    def _build_ensemble(self) -> Ensemble:
        settings, run = self.settings, self.run
        recipe = settings.network.as_dict()
        copies = range(settings.members)
        return Ensemble(
            [run.module] if run.module else [make_network(recipe, run.signature, run.context) for _ in copies],
            run.signature,
            run.hardware,
            recipe=None if run.module else recipe,
            context=run.context,
            centre=run.centre,
            discount=settings.discount,
            scale=settings.scale,
            micro_batch_steps=settings.micro_batch_steps,
        )

    def draw_from(self, candidates: Candidates) -> None:
        if self.run.method.pseudo_labels:
            self.pseudo_labels = PseudoLabels(candidates, self.run.method.pseudo_labels, self.run.method.confidence)

    def scorer(self) -> Ensemble:
        return self.ensemble

    def save(self, directory: Path) -> None:
        self.ensemble.save(directory)

    def figures(self) -> dict[str, float | None]:
        return {"reward_loss": self.loss}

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

    def fit_all(self, dataset: Comparisons) -> None:
        """Learns in ten parts, so that a filter can judge the labels by what was learned so far."""
        for _ in range(10):
            self.learn(dataset, len(dataset) / 10)

    def learn(self, dataset: Comparisons, labels: float) -> None:
        """Takes `ceil(updates_per_label * labels)` gradient steps."""
        updates = max(1, math.ceil(self.settings.updates_per_label * labels))
        total = torch.zeros((), device=self.ensemble.device)
        pool: Any = self.noise_filter(dataset, self.ensemble) if self.noise_filter else dataset
        self.ensemble.networks.train()
        with self._dropout.active():
            for _ in range(updates):
                chosen = self._rng.choice(len(pool), min(self.settings.batch_pairs, len(pool)), replace=False)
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
            total += self._accumulate(examples, 1 / len(comparisons), self.settings.output_penalty / steps)
        return total

    def _backward_guesses(self, pseudo_labels: PseudoLabels, count: int) -> None:
        self.ensemble.networks.eval()
        guesses = pseudo_labels.draw(count, self.ensemble, self._rng)
        self.ensemble.networks.train()
        for group in micro_batches(guesses, lambda guess: sum(map(len, guess[0])), self.ensemble.micro_batch_steps):
            self._accumulate(group, 1 / (pseudo_labels.ratio * count), 0.0)

    def _accumulate(self, examples: Sequence[tuple[Pair, float | None]], per_pair: float, per_step: float) -> Tensor:
        """Makes one forward and backward pass per member, with these weights on the loss and on the rewards' size."""
        ensemble = self.ensemble
        batch = ensemble.batch([side for pair, _ in examples for side in crop(pair, self.run.method.crop, self._rng)])
        p_first = torch.tensor([label for _, label in examples], dtype=torch.float32, device=ensemble.device)
        total = torch.zeros((), device=ensemble.device)
        for network, moments in zip(ensemble.networks, ensemble.moments, strict=True):
            rewards, terms = batch.run(network)
            loss = per_pair * self._losses(*fragment_returns(terms, batch.lengths, ensemble.discount), p_first).sum()
            (loss + per_step * rewards.abs().sum() if per_step else loss).backward()
            total += loss.detach()
            seen = rewards.detach().double()
            moments += torch.stack([seen.new_tensor(len(seen)), seen.sum(), seen.square().sum()])
        return total

    def _losses(self, first: Tensor, second: Tensor, p_first: Tensor) -> Tensor:
        losses = self.criterion(first, second, p_first)
        if not (isinstance(losses, Tensor) and losses.shape == p_first.shape and losses.requires_grad):
            found = f"the shape {tuple(losses.shape)}" if isinstance(losses, Tensor) else type(losses).__name__
            raise UsageError(
                f"reward.loss must return a differentiable tensor with a loss per pair, here of shape "
                f"{tuple(p_first.shape)}; it returned {found}."
            )
        return losses
