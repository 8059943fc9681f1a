"""Behaviour cloning, which is the baseline of offline learning and the base of its other agents."""

from collections.abc import Callable

import torch
from stable_baselines3 import PPO
from torch import Tensor

from prefrl.agents.offline.transitions import OfflineAgent, TransitionBatch
from prefrl.agents.sb3.cloning import cloning_loss
from prefrl.agents.sb3.models import make_model, standardise_by, updating
from prefrl.agents.sb3.saved import Sb3Policy
from prefrl.compute.hardware import Hardware
from prefrl.config.parts import CloningSettings, Sb3Settings
from prefrl.core import Reward, Trajectory
from prefrl.episodes import Episodes
from prefrl.formats.signature import has_image
from prefrl.play.recorder import Recorder


class Cloning(OfflineAgent):
    """The policy is that of a stock PPO model, so it is saved, played and trained further as any other."""

    _STATE = ("_network", "_optimizer", "_rng")

    def __init__(self, settings: CloningSettings, episodes: Episodes, hardware: Hardware, seed: int) -> None:
        super().__init__(episodes, settings.memory_bytes, seed)
        self._settings = settings
        encoder = settings.encoder if has_image(episodes.signature.observation_space) else None
        layers = {"net_arch": {"pi": settings.hidden, "vf": []}, "activation_fn": "torch.nn.ReLU"}
        of_ppo = Sb3Settings(
            _target_=None, standardise=True, encoder=encoder, policy_kwargs=layers, n_steps=2, batch_size=2
        )
        model = make_model(PPO, of_ppo, Recorder.without_env(episodes.signature, 1), hardware, seed)
        self.policy, self._network = Sb3Policy(model), model.policy
        standardise_by(model, self._transitions.pieces)
        self._optimizer = torch.optim.Adam(self._network.parameters(), settings.learning_rate)

    def collect(self, steps: int) -> list[Trajectory]:
        """Clones the episodes while there is no reward to learn from."""
        for _ in range(steps):
            self._update(self._cloning_loss, self._settings.learning_rate)
        return super().collect(steps)

    def train(self, reward: Reward, steps: int, done: int, total: int) -> list[Trajectory]:
        with updating(self._network):
            return super().train(reward, steps, done, total)

    def _learn(self, progress: float) -> None:
        self._update(self._cloning_loss, self._settings.learning_rate * (1 - progress))

    def _update(self, loss: Callable[[TransitionBatch], Tensor], learning_rate: float) -> None:
        """Takes one gradient step. The rate is that of the policy, whose weights are the optimiser's first group."""
        self._optimizer.param_groups[0]["lr"] = learning_rate
        self._optimizer.zero_grad()
        loss(self._transitions.draw(self._settings.batch_size, self._rng)).backward()
        self._optimizer.step()

    def _cloning_loss(self, batch: TransitionBatch) -> Tensor:
        return cloning_loss(self._network, self._network.obs_to_tensor(batch.observations)[0], batch.actions)
