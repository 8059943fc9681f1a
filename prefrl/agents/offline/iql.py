"""Implicit Q-learning (Kostrikov et al. 2022), with TorchRL's loss."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from stable_baselines3.common.torch_layers import create_mlp
from torch import Tensor, nn
from torch.distributions import Categorical, Independent, Normal

from prefrl.agents.offline.cloning import Cloning
from prefrl.agents.offline.transitions import TransitionBatch
from prefrl.compute.encoders import Encoder, observe, one_hot, place
from prefrl.compute.hardware import Hardware
from prefrl.compute.randomness import GlobalStream
from prefrl.config.parts import IqlSettings
from prefrl.core import Reward
from prefrl.episodes import Episodes
from prefrl.errors import UsageError, missing_extra
from prefrl.formats.signature import has_image


class _Actor(nn.Module):
    """Gives TorchRL the parameters of the policy's distribution."""

    def __init__(self, policy: nn.Module) -> None:
        super().__init__()
        self.policy: Any = policy

    def forward(self, observations: Any) -> Any:
        distribution = self.policy.get_distribution(_plain(observations)).distribution
        return distribution.logits if isinstance(distribution, Categorical) else (distribution.loc, distribution.scale)


class _Critic(nn.Module):
    """Values an observation, or with `actions` an observation and an action, which it first maps to about -1 to 1."""

    def __init__(self, space: Space, actions: spaces.Box | None, outputs: int, settings: IqlSettings) -> None:
        super().__init__()
        pixels = settings.encoder.keywords() if has_image(space) else {}
        self.space, self.encoder = space, Encoder(space, **pixels, standardise=True)
        self.bounds = actions and ((actions.high + actions.low).ravel() / 2, (actions.high - actions.low).ravel() / 2)
        inputs = self.encoder.features_dim + (spaces.flatdim(actions) if actions else 0)
        self.head = nn.Sequential(*create_mlp(inputs, outputs, settings.hidden))

    def forward(self, observations: Any, actions: Tensor | None = None) -> Tensor:
        features = self.encoder(one_hot(_plain(observations), self.space))
        if actions is not None and self.bounds:
            centre, reach = map(actions.new_tensor, self.bounds)
            features = torch.cat([features, (actions - centre) / reach.clamp(min=1e-8)], dim=1)
        return self.head(features)


class Iql(Cloning):
    """The settings are documented in `configs/agent/iql.yaml`."""

    def __init__(self, settings: IqlSettings, episodes: Episodes, hardware: Hardware, seed: int) -> None:
        if not find_spec("torchrl"):
            raise missing_extra("agent=iql", "offline")
        if not isinstance(episodes.signature.action_space, spaces.Box | spaces.Discrete):
            raise UsageError(f"agent=iql needs Box or Discrete actions, not {episodes.signature.action_space}.")
        from torchrl.objectives import SoftUpdate

        super().__init__(settings, episodes, hardware, seed)
        self._iql, self._device, self._unit = settings, hardware.device, 1.0
        with GlobalStream(seed, hardware.device).active():
            self._loss = self._build_loss(hardware)
        self._loss.make_value_estimator(gamma=settings.gamma)
        self._targets = SoftUpdate(self._loss, tau=settings.tau)
        critics = (self._loss.qvalue_network_params, self._loss.value_network_params)
        self._optimizer.add_param_group({"params": [x for critic in critics for x in critic.parameters()]})

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "critics": self._tensors()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        for name, tensor in self._tensors().items():
            tensor.data.copy_(state["critics"][name])

    def _tensors(self) -> dict[str, Tensor]:
        named = (*self._loss.named_parameters(), *self._loss.named_buffers())
        return {name: tensor for name, tensor in named if "actor_network" not in name}

    def _build_loss(self, hardware: Hardware) -> Any:
        from tensordict.nn import TensorDictModule
        from torchrl.modules import ProbabilisticActor
        from torchrl.objectives import DiscreteIQLLoss, IQLLoss

        def critic(actions: spaces.Box | None, outputs: int, name: str) -> TensorDictModule:
            network = _Critic(signature.observation_space, actions, outputs, settings)
            observe(network.encoder, [piece.observations for piece in self._transitions.pieces])
            inputs: list[Any] = ["observation", "action"] if actions else ["observation"]
            return TensorDictModule(place(network, hardware), inputs, [name])

        settings, signature, space = self._iql, self._episodes.signature, self._episodes.signature.action_space
        box = space if isinstance(space, spaces.Box) else None
        keys, distribution = (["loc", "scale"], _Gaussian) if box else (["logits"], Categorical)
        parameters = TensorDictModule(_Actor(self._network), ["observation"], keys)
        loss = (IQLLoss if box else DiscreteIQLLoss)(
            ProbabilisticActor(parameters, keys, distribution_class=distribution),
            [critic(box, 1 if box else spaces.flatdim(space), "state_action_value") for _ in range(2)],
            critic(None, 1, "state_value"),
            loss_function="l2",
            temperature=settings.temperature,
            expectile=settings.expectile,
            **({} if box else {"action_space": "categorical"}),
        )
        # vmap's batched products go to Triton on a GPU, which needs a C compiler. The discrete loss has no argument.
        loss.deactivate_vmap = True
        loss._make_vmap()
        return loss

    def _relabel(self, reward: Reward) -> None:
        super()._relabel(reward)
        rewards = (
            self._transitions.rewards
        )  # Where episodes end, their distance from 0 matters as much as their spread.
        deviation = float(np.sqrt(np.square(rewards).mean()) if self._episodes.terminated.any() else rewards.std())
        self._unit = self._iql.reward_scale / deviation if deviation > 1e-8 else 1.0

    def _learn(self, progress: float) -> None:
        self._update(self._iql_loss, self._iql.learning_rate * (1 - progress))
        self._targets.step()

    def _iql_loss(self, batch: TransitionBatch) -> Tensor:
        from tensordict import TensorDict

        size, ended = len(batch.actions), batch.terminated[:, None]
        rewards = (self._unit * batch.rewards + self._iql.step_bonus).astype(np.float32)[:, None]
        continuous = isinstance(self._episodes.signature.action_space, spaces.Box)
        actions = batch.actions.reshape(size, -1).astype(np.float32) if continuous else batch.actions
        after = {"observation": _floats(batch.next_observations), "reward": rewards, "done": ended, "terminated": ended}
        steps = {"observation": _floats(batch.observations), "action": actions, "next": after}
        losses = self._loss(TensorDict(steps, [size], self._device))
        return losses["loss_actor"] + losses["loss_qvalue"] + losses["loss_value"]


class _Gaussian(Independent):
    def __init__(self, loc: Tensor, scale: Tensor) -> None:
        super().__init__(Normal(loc, scale), 1)


def _plain(observations: Any) -> Any:
    return observations if isinstance(observations, Tensor) else observations.to_dict()


def _floats(observations: Any) -> Any:
    if isinstance(observations, dict):
        return {key: _floats(part) for key, part in observations.items()}
    return observations.astype(np.float32)
