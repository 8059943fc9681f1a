"""The SAC of stable-baselines3, with a faster update, centred critics and noise that persists."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from stable_baselines3 import SAC
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN, Actor
from torch import Tensor, nn

from prefrl.agents.sb3 import internals
from prefrl.agents.sb3.layers import ACTIVATIONS, Flat, NormedReLU, Stack, is_plain_adam
from prefrl.agents.sb3.persistence import drifted
from prefrl.agents.sb3.portable import Features, Normalised
from prefrl.compute.encoders import Encoder

_BATCHES = 32
"""The most batches that are drawn from the replay, and encoded, at once."""
_WIDE = 128
"""The fewest hidden units at which a network gains from bfloat16."""
_FIXED_ENCODERS = (Encoder, Features, Normalised, FlattenExtractor, CombinedExtractor)
"""The encoders that give the actor and the critics the same features, provided that they have no weights."""
_EDGE = 1e-6
"""What stable-baselines3 adds to the slope of tanh before it takes the logarithm."""


class FastSAC(SAC, internals.Persistent):
    """Runs the critics in one pass, and needs no autograd. Images and unusual policies get the stock update.

    Each update moves the critics' last bias by a share `centring` of their mean error, and spares the other weights
    that error. Over a long horizon all values drift together, far faster than Adam could move one bias.
    """

    def __init__(self, *args: Any, persistence: float = 1, centring: float = 0.2, **settings: Any) -> None:
        self.persistence, self.centring = persistence, centring
        super().__init__(*args, **settings)

    @property
    def explores_itself(self) -> bool:
        return self.persistence > 1 and super().explores_itself

    def explore(self, observations: Any, untrained: bool) -> np.ndarray:
        mean, log_std = torch.stack(self.actor.get_action_dist_params(observations)[:2]).numpy(force=True)
        before = self.noise if self.noise.shape == mean.shape else np.zeros_like(mean)
        self.noise = drifted(before, self.persistence, self.action_space.np_random)
        actions = np.tanh(self.noise if untrained else mean + np.exp(log_std).clip(min=self.least_noise) * self.noise)
        return actions.reshape(-1, *self.action_space.shape or ())

    def train(self, gradient_steps: int, batch_size: int = 64) -> None:
        optimizers = [self.actor.optimizer, self.critic.optimizer, *filter(None, [self.ent_coef_optimizer])]
        if not (self._is_plain() and all(map(is_plain_adam, optimizers))):
            super().train(gradient_steps, batch_size)
            return
        internals.begin_updates(self, optimizers, gradient_steps)
        with torch.no_grad():
            update = _Update(self)
            for first in range(0, gradient_steps, _BATCHES):
                batches = self._batches(min(_BATCHES, gradient_steps - first), batch_size)
                for number, batch in enumerate(batches, first):
                    update.step(*batch)
                    if number % self.target_update_interval == 0:
                        update.targets.follow(update.critics, self.tau)
            update.write()

    def _is_plain(self) -> bool:
        encoder = self.actor.features_extractor
        return (
            type(self.policy) in self.policy_aliases.values()
            and type(self.actor) is Actor
            and self.policy.activation_fn in ACTIVATIONS
            and not self.use_sde
            and type(encoder) in _FIXED_ENCODERS
            and not list(encoder.parameters())
        )

    def _batches(self, count: int, size: int) -> list[tuple[Tensor, ...]]:
        """Returns the arguments of `count` steps. A sample is dealt out in turn, since its order may mean something."""
        buffer: Any = self.replay_buffer
        data = buffer.sample(count * size, env=self.get_vec_normalize_env())
        before, after = (
            self.actor.extract_features(x, self.actor.features_extractor)
            for x in (data.observations, data.next_observations)
        )
        discounts = (1 - data.dones) * (self.gamma if data.discounts is None else data.discounts)
        before, after, actions, rewards, discounts = (
            x.view(size, count, -1).transpose(0, 1).float()
            for x in (before, after, data.actions, data.rewards, discounts)
        )
        noise = torch.randn(count, 2 * size, actions.shape[-1], device=self.device)
        columns = torch.cat([before, after], 1), torch.cat([before, actions], 2), rewards, discounts, noise
        return list(zip(*columns, strict=True))


class _Update:
    def __init__(self, model: SAC) -> None:
        self._model: Any = model
        actor: Any = model.actor
        critics, targets = ([_linear(x) for x in critic.q_networks] for critic in (model.critic, model.critic_target))
        wide = critics[0][-1][0].in_features >= _WIDE
        narrow = wide and isinstance(actor.features_extractor, Encoder) and actor.features_extractor.narrow
        stack = partial(Stack, normed=model.policy.activation_fn is NormedReLU, narrow=narrow)
        self._holds_actor = not actor.mu.weight.requires_grad
        self._actor = stack([[*_linear(actor.latent_pi), [actor.mu, actor.log_std]]], actor.optimizer)
        self.critics, self.targets = stack(critics, model.critic.optimizer), stack(targets)
        learned, temperature = model.ent_coef_optimizer, model.log_ent_coef
        self._log_temperature = None if temperature is None else Flat([temperature], learned)

    def write(self) -> None:
        for part in filter(None, [self._actor, self.critics, self.targets, self._log_temperature]):
            part.write()

    @torch.inference_mode()
    def step(self, states: Tensor, played: Tensor, rewards: Tensor, discounts: Tensor, noise: Tensor) -> None:
        """Takes one gradient step for the critics, the actor and the entropy's weight.

        `states` holds the features before each transition, and then those after it. `played` holds the features
        before each transition beside its action.
        """
        size = len(played)
        mean, raw_log_std = self._actor.forward(states)[0].chunk(2, dim=1)
        log_std = raw_log_std.clamp(LOG_STD_MIN, LOG_STD_MAX)
        spread = log_std.exp() * noise
        actions = (mean + spread).tanh_()
        slope = 1 - actions.square()
        log_p = -torch.addcmul(log_std + (slope + _EDGE).log_(), noise, noise, value=0.5).sum(1, keepdim=True)
        log_p -= actions.shape[1] * math.log(math.tau) / 2
        temperature = self._temperature(log_p[:size])

        chosen = torch.cat([states, actions], 1)
        later = self.targets.forward(chosen[size:]).amin(0) - temperature * log_p[size:]
        errors = self.critics.forward(played) - rewards.addcmul(discounts, later)
        if rate := self._model.centring:
            shared = errors.mean(1, keepdim=True)
            errors -= shared
            self.critics.last_bias.sub_(shared, alpha=rate)
        self.critics.learn(errors / size)
        if self._holds_actor:
            return

        values = self.critics.forward(chosen[:size])
        lowest = torch.zeros_like(values).scatter_(0, values.min(0, keepdim=True).indices, 1)
        gain, slope = self.critics.input_gradient(lowest, states.shape[1]), slope[:size]
        of_mean = (2 * temperature * actions[:size] / (slope + _EDGE) - gain) * slope
        of_log_std = (of_mean * spread[:size] - temperature) * (raw_log_std[:size] == log_std[:size])
        self._actor.learn(torch.cat([of_mean, of_log_std], 1)[None] / size)

    def _temperature(self, log_p: Tensor) -> Tensor:
        """Returns the entropy's weight, and moves it for the next step if it is learned."""
        if not (log_temperature := self._log_temperature):
            return self._model.ent_coef_tensor
        if self._holds_actor:  # The weight would grow without end if the entropy cannot follow it.
            return log_temperature.values.exp()
        temperature, log_temperature.gradient = (
            log_temperature.values.exp(),
            -self._model.target_entropy - log_p.mean(0),
        )
        log_temperature.step()
        return temperature


def _linear(network: Any) -> list[list[nn.Linear]]:
    return [[layer] for layer in network if isinstance(layer, nn.Linear)]
