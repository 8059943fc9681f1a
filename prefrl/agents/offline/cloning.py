"""Behaviour cloning, which is the baseline of offline learning and the base of its other agents."""

from collections.abc import Callable

import numpy as np
import torch
from stable_baselines3 import PPO
from torch import Tensor

from prefrl.agents.offline.transitions import Batch, Transitions
from prefrl.agents.recorder import Recorder
from prefrl.agents.sb3.cloning import cloning_loss
from prefrl.agents.sb3.models import make_model, updating
from prefrl.agents.sb3.saved import Sb3Policy
from prefrl.agents.sb3.units import standardise_by
from prefrl.compute.hardware import Hardware
from prefrl.compute.randomness import derive_seed
from prefrl.config.parts import CloningSettings, Sb3Settings
from prefrl.core import RewardModel, Trajectory
from prefrl.episodes import Episodes
from prefrl.formats.signature import has_image
from prefrl.formats.state import Stateful

_STEPS_PER_SAMPLE = 2_000
"""Where the episodes do not fit in memory, another part of them is read after this many updates."""


class Cloning(Stateful):
    """The policy is that of a stock PPO model, so it is saved, played and trained further as any other."""

    _STATE = ("_network", "_optimizer", "_rng")

    def __init__(self, settings: CloningSettings, episodes: Episodes, hardware: Hardware, seed: int) -> None:
        self._settings, self._episodes, self._seed = settings, episodes, seed
        encoder = settings.encoder if has_image(episodes.signature.observation_space) else None
        layers = {"net_arch": {"pi": settings.hidden, "vf": []}, "activation_fn": "torch.nn.ReLU"}
        own = Sb3Settings(
            _target_=None, standardise=True, encoder=encoder, policy_kwargs=layers, n_steps=2, batch_size=2
        )
        model = make_model(PPO, own, Recorder.without_env(episodes.signature, 1), hardware, seed)
        self.policy, self._network = Sb3Policy(model), model.policy
        self._rng, self._sample = np.random.default_rng(seed), 0
        self._transitions = self._read(0)
        standardise_by(model, self._transitions.pieces)
        self._optimizer = torch.optim.Adam(self._network.parameters(), settings.learning_rate)

    def collect(self, steps: int) -> list[Trajectory]:
        """Clones the episodes while there is no reward to learn from."""
        for _ in range(steps):
            self._update(self._cloning_loss, self._settings.learning_rate)
        return self._transitions.excerpt(steps, self._rng)

    def train(self, reward: RewardModel, steps: int, done: int, total: int) -> list[Trajectory]:
        with updating(self._network):
            for step in range(done, done + steps):
                sample = 0 if self._episodes.fits_in(self._settings.memory_bytes) else step // _STEPS_PER_SAMPLE
                if sample != self._sample:
                    del self._transitions
                    self._transitions, self._sample = self._read(sample), sample
                if self._transitions.version != reward.version:
                    self._relabel(reward)
                self._learn(self._settings.learning_rate * (1 - step / total))
        return self._transitions.excerpt(steps, self._rng)

    def _read(self, sample: int) -> Transitions:
        rng = np.random.default_rng(derive_seed(self._seed, f"sample {sample}"))
        return Transitions(self._episodes, self._settings.memory_bytes, rng)

    def _relabel(self, reward: RewardModel) -> None:
        self._transitions.relabel(reward)

    def _learn(self, learning_rate: float) -> None:
        self._update(self._cloning_loss, learning_rate)

    def _update(self, loss: Callable[[Batch], Tensor], learning_rate: float) -> None:
        """Takes one gradient step. The rate is that of the policy, whose weights are the optimiser's first group."""
        self._optimizer.param_groups[0]["lr"] = learning_rate
        self._optimizer.zero_grad()
        loss(self._transitions.draw(self._settings.batch_size, self._rng)).backward()
        self._optimizer.step()

    def _cloning_loss(self, batch: Batch) -> Tensor:
        return cloning_loss(self._network, self._network.obs_to_tensor(batch.observations)[0], batch.actions)
