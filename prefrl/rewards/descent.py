"""Gradient descent on an ensemble's networks."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from prefrl.compute.randomness import GlobalStream
from prefrl.config.parts import TrainerSettings
from prefrl.core import Comparison, Trajectory
from prefrl.feedback.likelihood import Label, Likelihood
from prefrl.feedback.losses import Loss, fragment_returns
from prefrl.feedback.orders import implied_pairs
from prefrl.formats.state import Stateful
from prefrl.rewards.augmentation import PseudoLabels
from prefrl.rewards.batch import micro_batches, steps_of
from prefrl.rewards.building import TrainingParts
from prefrl.rewards.ensemble import Ensemble
from prefrl.rewards.roles import Rated
from prefrl.rewards.sampling import Priorities

THINNED_STEPS = 25
"""A fragment that is thinned keeps at least this many steps."""
_MOMENT_DECAY = 0.95
"""The decay per batch of the rewards' moments. They span about 20 batches, which keeps sparse rewards steady."""
_VALIDATED_PAIRS = 256
"""The number of the latest answers by which the bootstrap adapts the weight decay."""
_CALIBRATED_ANSWERS = 256
"""The most answers from which the thresholds of a teacher's grades are learned."""
_CALIBRATE_EVERY = 32
"""The number of gradient steps after which those thresholds are learned anew."""
_IMITATION_UPDATES = 30
"""The number of gradient steps in one call of `imitate`."""
_IMITATION_PIECES = 8
"""The number of trajectories in the batch of each of those steps."""


class Descent(Stateful):
    _STATE = ("_rng", "_dropout", "_optimizer", "_priorities", "_bootstrap")

    def __init__(
        self,
        ensemble: Ensemble,
        loss: Loss,
        likelihood: Likelihood,
        settings: TrainerSettings,
        parts: TrainingParts,
        seed: int,
        thins: bool,
    ) -> None:
        """`likelihood` must be built on `loss`. If the loss has weights, they are trained with the networks.

        With `thins`, an update estimates the return of a long fragment from evenly spaced steps.
        """
        self._thins = thins and not parts.crops
        self._ensemble, self._likelihood, self._settings = ensemble, likelihood, settings
        self._crops, self._pseudo_labels, self._bootstrap = parts.crops, parts.pseudo_labels, parts.bootstrap
        self._rng, self._dropout = np.random.default_rng(seed), GlobalStream(seed, ensemble.device)
        self._priorities = Priorities(settings.priority) if settings.priority else None
        loss_weights = loss.to(ensemble.device).parameters() if isinstance(loss, nn.Module) else ()
        rates = {
            x: rate for net in ensemble.networks if isinstance(net, Rated) for x, rate in net.separate_rates().items()
        }
        groups: list[dict[str, Any]] = [
            {"params": [x for x in (*ensemble.networks.parameters(), *loss_weights) if x not in rates]}
        ]
        groups += [{"params": [x for x in rates if rates[x] == lr], "lr": lr} for lr in sorted({*rates.values()})]
        self._optimizer = torch.optim.AdamW(
            groups,
            settings.learning_rate,
            weight_decay=settings.weight_decay,
            fused=ensemble.device.type in ("cpu", "cuda"),
        )

    def run(self, pool: Sequence[Comparison], updates: int) -> Tensor:
        """Takes `updates` gradient steps on batches from `pool`, and returns their losses summed over all members."""
        if self._priorities:
            self._priorities.keep_only(pool)
        if self._bootstrap:
            self._bootstrap.keep_only(pool)
        total = torch.zeros((), device=self._ensemble.device)
        self._likelihood.prepare(pool, ties_are_grades=False)
        graded = [answers for form, answers in self._likelihood.by_form(pool).items() if self._likelihood.learns(form)]
        self._ensemble.networks.train()
        with self._dropout.active():
            for update in range(updates):
                for answers in graded if update % _CALIBRATE_EVERY == 0 else ():
                    self._calibrate(answers[:: math.ceil(len(answers) / _CALIBRATED_ANSWERS)])
                batch = self._draw(pool)
                self._optimizer.zero_grad()
                total += self.backward(batch)
                if self._pseudo_labels and self._ensemble.version:
                    self._backward_guesses(self._pseudo_labels, len(batch))
                self._optimizer.step()
        self._ensemble.networks.eval()
        if self._bootstrap:
            group, latest = self._optimizer.param_groups[0], implied_pairs(pool[-_VALIDATED_PAIRS:])
            predicted = self._ensemble.prefer(c.query.open() for c in latest)
            group["weight_decay"] = self._bootstrap.adapted(group["weight_decay"], latest, predicted)
        return total

    def anchor(self, trajectories: Sequence[Trajectory]) -> None:
        """Gives the ensemble its absorbing state, from the networks as they are while they train."""
        self._ensemble.networks.train()
        with self._dropout.active():
            self._ensemble.anchor(trajectories)
        self._ensemble.networks.eval()

    def imitate(self, trajectories: Sequence[Trajectory]) -> None:
        """Regresses the networks on the trajectories' `learned_rewards`, scaled to lie mostly between -1 and 1."""
        known: Any = np.concatenate([x.learned_rewards for x in trajectories])
        centre, reach = known.mean(), 3 * known.std() + 1e-8
        self._ensemble.networks.train()
        with self._dropout.active():
            for _ in range(_IMITATION_UPDATES):
                pieces = [trajectories[i] for i in self._rng.integers(len(trajectories), size=_IMITATION_PIECES)]
                targets = torch.tensor((np.concatenate([x.learned_rewards for x in pieces]) - centre) / reach)
                batch = self._ensemble.batch(pieces)
                self._optimizer.zero_grad()
                for network in self._ensemble.networks:
                    rewards = batch.run(network)[0]
                    (rewards - targets.to(rewards)).square().mean().backward()
                self._optimizer.step()
        self._ensemble.networks.eval()

    def backward(self, comparisons: Sequence[Comparison]) -> Tensor:
        """Accumulates the gradient of one batch, which its micro-batches do not change."""
        per_step = self._settings.output_penalty / sum(map(steps_of, comparisons))
        total = torch.zeros((), device=self._ensemble.device)
        self._ensemble.moments *= _MOMENT_DECAY
        for group in micro_batches(comparisons, steps_of, self._ensemble.micro_batch_steps):
            examples = [(c.query.open(), c) for c in group]
            total += self._accumulate(examples, 1 / len(comparisons), per_step, group)
        return total

    def _calibrate(self, answers: Sequence[Comparison]) -> None:
        returns = self._ensemble.returns(c.query.open() for c in answers)
        self._likelihood.calibrate(answers, returns.unflatten(1, (len(answers), -1)))

    def _draw(self, pool: Sequence[Comparison]) -> list[Comparison]:
        if self._priorities:
            return self._priorities.draw(pool, self._settings.batch_pairs, self._rng)
        return [pool[i] for i in self._rng.choice(len(pool), min(self._settings.batch_pairs, len(pool)), replace=False)]

    def _backward_guesses(self, pseudo_labels: PseudoLabels, count: int) -> None:
        self._ensemble.networks.eval()
        guesses = pseudo_labels.draw(count, self._ensemble, self._rng)
        self._ensemble.networks.train()
        for group in micro_batches(guesses, lambda guess: sum(map(len, guess[0])), self._ensemble.micro_batch_steps):
            self._accumulate(group, 1 / (pseudo_labels.ratio * count), 0.0, [])

    def _accumulate(
        self,
        examples: Sequence[tuple[Sequence[Trajectory], Label]],
        per_answer: float,
        per_step: float,
        stored: Sequence[Comparison],
    ) -> Tensor:
        """Makes one forward and backward pass per member, with these weights on the loss and on the rewards' size.

        `stored` are the comparisons behind the examples. Pseudo-labels have none.
        """
        ensemble, crops = self._ensemble, self._crops
        fragments, clips = [x for sides, _ in examples for x in sides], [len(x) for x, _ in examples]
        stride = max(min(map(len, fragments)) // THINNED_STEPS, 1) if self._thins else 1
        first = int(self._rng.integers(stride)) if stride > 1 else 0
        batch = ensemble.batch(fragments, slice(first, None, stride))
        losses_of, slopes = self._likelihood.of_batch([label for _, label in examples]), []
        total = torch.zeros((), device=ensemble.device)
        counts = total.new_tensor(self._bootstrap.counts(stored)) if self._bootstrap and stored else None
        for member, (rewards, terms) in enumerate(ensemble.run(batch)):
            rewards = batch.played(rewards)
            if crops:
                returns = crops.returns(terms, batch.lengths, clips, ensemble.discount, self._rng)
            else:
                returns = fragment_returns(terms, batch.lengths, ensemble.discount**stride)[None]
                returns = returns * (stride * ensemble.discount**first) if stride > 1 else returns
            losses = losses_of(returns).mean(dim=0)
            if self._priorities:
                slopes.append(torch.autograd.grad(losses.sum(), returns, retain_graph=True)[0].abs().sum(dim=0))
            loss = per_answer * (losses if counts is None else counts[member] * losses).sum()
            origin = ensemble.absorbing[member] if ensemble.knows_endings else 0.0
            (loss + per_step * (rewards - origin).abs().sum() if per_step else loss).backward()
            total += loss.detach()
            seen = rewards.detach().double()
            ensemble.moments[member] += torch.stack([seen.new_tensor(len(seen)), seen.sum(), seen.square().sum()])
        if self._priorities and stored:
            means = torch.stack(slopes).mean(dim=0).numpy(force=True)
            self._priorities.note(stored, np.maximum.reduceat(means, np.cumsum(clips) - clips).tolist())
        return total
