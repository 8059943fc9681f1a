"""The reward model that learns from comparisons."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch

from prefrl.compute.encoders import observe
from prefrl.compute.randomness import GlobalStream, derive_seed
from prefrl.config.parts import MlpSettings, NetworkSettings, TrainerSettings
from prefrl.core import Comparison, Comparisons, Trajectory
from prefrl.errors import UsageError
from prefrl.feedback.likelihood import Likelihood
from prefrl.feedback.losses import BradleyTerry, Loss, TeacherModel
from prefrl.feedback.orders import implied_pairs
from prefrl.formats.signature import Signature, has_image, is_text
from prefrl.formats.state import Checkpointed, Stateful
from prefrl.formats.storage import check_finite
from prefrl.rewards.basis.inference import Sites
from prefrl.rewards.basis.model import BasisFit, Blend, suits
from prefrl.rewards.batch import micro_batches, steps_of
from prefrl.rewards.building import RewardContext
from prefrl.rewards.descent import THINNED_STEPS, Descent
from prefrl.rewards.ensemble import Ensemble
from prefrl.rewards.features import Features
from prefrl.rewards.networks import StepFeatures
from prefrl.rewards.roles import Caching
from prefrl.rewards.saved import make_network
from prefrl.rewards.teacher_error import REMEMBERED, TeacherEstimate
from prefrl.targets import build_callable, parameters, path_of, target_of

_PARTS = 10
"""A fixed set of comparisons is learned in this many parts."""
_EARNED = 0.25
"""The share of the reward from which networks beside basis functions take all their gradient steps."""
_SCALING_PAIRS = 128
"""The number of the latest comparisons that anchor the absorbing state. Every other one normalises the rewards."""


@dataclass(kw_only=True)
class Trainer(Stateful):
    """`configs/reward/custom.yaml` explains the settings, and `docs/reward-learning.md` the method."""

    _STATE: ClassVar[tuple[str, ...]] = (
        *("ensemble", "loss", "noise_filter", "teacher", "_labels", "_basis", "_learned_loss", "may_lag", "_cache"),
    )

    settings: TrainerSettings
    run: RewardContext

    def __post_init__(self) -> None:
        settings, run = self.settings, self.run
        with GlobalStream(run.seed, run.hardware.device).active():
            self.ensemble = self._build_ensemble()
            self.criterion = self._build_loss()
        models_errors = isinstance(self.criterion, TeacherModel | BradleyTerry)
        self._told_error = settings.teacher_error if models_errors else None
        self._likelihood = Likelihood(run.feedback, self.criterion, (self._told_error or 0.0) / 2)
        self.context, self.members = self.ensemble.context, self.ensemble.members
        self.loss: float | None = None
        """The networks' mean loss in the last fit."""
        self.noise_filter = run.parts.noise_filter
        self.teacher = TeacherEstimate()
        blended, seed = isinstance(self.ensemble.networks[0], Blend), derive_seed(run.seed, "batches")
        self.descent = Descent(self.ensemble, self.criterion, self._likelihood, settings, run.parts, seed, blended)
        self._basis = BasisFit(self.ensemble, self._likelihood, derive_seed(run.seed, "basis")) if blended else None
        self._learned_loss = self.criterion if isinstance(self.criterion, Checkpointed) else None
        self._labels, self.may_lag = 0, False
        first = self.ensemble.networks[0]
        self._cache = first.fragment_cache if isinstance(first, Caching) else None

    def _build_loss(self) -> Loss:
        settings = self.settings
        takes_error = "teacher_error" in parameters(target_of(settings.loss, "reward.loss"))
        offered = {"teacher_error": settings.teacher_error or 0.0} if takes_error else {}
        loss = build_callable(settings.loss, "reward.loss", 3, **offered)
        if not callable(loss):
            raise UsageError(f"reward.loss must be callable as loss(first, second, p_first), unlike {loss!r}.")
        return loss

    def _build_ensemble(self) -> Ensemble:
        settings, run = self.settings, self.run
        features = Features.of(settings.features, run.signature) if settings.features else None
        read = features.widened(run.signature) if features else run.signature
        config = None if run.module else self._network_config(read)
        networks = [run.module or make_network(config or {}, read, run.context) for _ in range(settings.members)]
        return Ensemble(
            networks,
            run.signature,
            run.hardware,
            network_config=config,
            context=run.context,
            centre=not is_text(run.signature),
            discount=settings.discount,
            scale=settings.scale,
            micro_batch_steps=settings.micro_batch_steps,
            features=features,
        )

    def _network_config(self, signature: Signature) -> dict[str, Any]:
        """Returns the class and the arguments of a network, which are saved with its weights."""
        settings, network = self.settings, self.settings.network
        if not isinstance(network, NetworkSettings):
            return {"_target_": network.target_, **network.keywords()}
        pixels = network.encoder.keywords() if has_image(signature.observation_space) else {}
        blended = isinstance(network, MlpSettings) and suits(signature, pixels.get("smallest", 0)) and settings.basis
        return {
            "_target_": path_of(Blend) if blended else network.target_,
            **network.keywords(without=("encoder",)),
            "encoder": {**pixels, "standardise": settings.standardise},
        }

    @property
    def version(self) -> int:
        return self.ensemble.version

    def score(self, trajectories: Sequence[Trajectory]) -> np.ndarray:
        return self.ensemble.score(trajectories)

    def prefer(self, pairs: Sequence[Sequence[Trajectory]]) -> np.ndarray:
        return self.ensemble.prefer(pairs)

    def scorer(self) -> Ensemble:
        return self.ensemble

    def snapshot(self) -> Ensemble:
        """Returns a copy that no fit changes. A model of text is too large for that, and its agent waits for fits."""
        return self.ensemble if is_text(self.run.signature) else copy.deepcopy(self.ensemble)

    def save(self, directory: Path) -> None:
        self.ensemble.save(directory)

    def figures(self) -> dict[str, float | None]:
        return {"reward_loss": self.loss, "teacher_error_estimate": self.teacher.flip_rate if self.version else None}

    def imitate(self, trajectories: Sequence[Trajectory]) -> None:
        self._standardise_by(trajectories)
        self.descent.imitate(trajectories)

    def fit(self, dataset: Comparisons) -> None:
        """Trains on the whole dataset, for a time proportional to what is new in it."""
        if self.run.labels_at_once and not self.version:
            return self.fit_all(dataset)
        pool, new = list(dataset), min(dataset.added - self._labels, len(dataset))
        self._meet(pool[len(pool) - new :])
        self._conclude(self._train_networks(pool, new), dataset.added)

    def fit_all(self, dataset: Comparisons) -> None:
        """Learns a fixed set in parts. The first parts leave some comparisons unseen, to judge the teacher by."""
        pool, seen = list(dataset), 0
        judging = self._basis or isinstance(self.criterion, TeacherModel)
        for part in range(1, _PARTS + 1):
            known = math.ceil(len(pool) * min(1, (part + 2) / (_PARTS - 2))) if judging else len(pool)
            self._meet(pool[seen:known])
            trusted = self._train_networks(pool[:known], len(pool) / _PARTS)
            seen = known
            if part < _PARTS:
                self.ensemble.version += 1
        self._conclude(trusted, dataset.added)

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), **self.descent.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.descent.load_state_dict(state)

    def _meet(self, new: Sequence[Comparison]) -> None:
        """Learns what can be learned from comparisons only before they are trained on."""
        latest = new[-REMEMBERED:]
        pairs = implied_pairs(latest)[-REMEMBERED:]
        self.teacher.note_labels([c.p_first for c in pairs])
        if self.version and self._basis:
            self._basis.foresee(new)
        elif self.version and (decided := [c for c in pairs if c.p_first != 0.5]):
            self.teacher.note_forecasts(self.ensemble.predict(decided), np.array([c.p_first for c in decided], float))
        self._inform_loss()
        for group in micro_batches(new if self._standardisers() else (), steps_of, self.ensemble.micro_batch_steps):
            self._standardise_by([side.played() for c in group for side in c.query.open()])
        if not self.ensemble.knows_endings and any(side.absorbed for c in new for side in c.query.open()):
            self.descent.anchor([side for c in latest[-_SCALING_PAIRS:] for side in c.query.open()])
            if self._basis:
                self._basis.start_over()

    def _train_networks(self, pool: list[Comparison], labels: float) -> Sequence[Comparison]:
        """Takes `ceil(updates_per_label * labels)` gradient steps, and returns the comparisons that it trusted.

        Networks that the basis functions leave only a small share of the reward take half as many.
        """
        effort = 0.5 if self._basis and self._basis.network_share < _EARNED else 1.0
        updates = max(1, math.ceil(effort * self.settings.updates_per_label * labels))
        if self._cache:
            self._cache.make_room(sum(len(c.query.fragments) for c in pool))
        stint = math.ceil(len(pool) / self.settings.batch_pairs) if self.noise_filter else updates  # An epoch.
        total = torch.zeros((), device=self.ensemble.device)
        for done in range(0, updates, stint):
            trusted = self.noise_filter(pool, self.ensemble) if self.noise_filter else pool
            total += self.descent.run(trusted, min(stint, updates - done))
        self.loss = total.item() / updates / self.members
        check_finite(self.ensemble.state_dict(), "reward model")
        return trusted

    def _conclude(self, pool: Sequence[Comparison], added: int) -> None:
        if self._basis:
            if not self.may_lag or self._basis.due(added):
                self._basis.fit(pool, added, self._judge_teacher)
            latest = [side.played() for c in pool[::-1][:_SCALING_PAIRS:2] for side in c.query.open()]
            self.ensemble.normalise_by([x.cut(max(len(x) - THINNED_STEPS, 0), len(x)) for x in latest])
        self.ensemble.version += 1
        self._labels = added

    def _judge_teacher(self, sites: Sites) -> None:
        self.teacher.judge_by(sites.agreement().numpy(force=True))
        self._inform_loss()

    def _inform_loss(self) -> None:
        told = self._told_error
        self._likelihood.assume(self.teacher.flip_rate if told is None else told / 2, self.teacher.tie_share)

    def _standardisers(self) -> list[StepFeatures]:
        return [x for x in self.ensemble.networks.modules() if isinstance(x, StepFeatures) and x.standardises]

    def _standardise_by(self, trajectories: Sequence[Trajectory]) -> None:
        observations = [x.observations for x in self.ensemble.with_features(trajectories)]
        for encoders in self._standardisers():
            observe(encoders.observe, observations)
            observe(encoders.act, [x.actions for x in trajectories])
