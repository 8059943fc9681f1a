"""The SAC of stable-baselines3, with categorical critics, an update that suits a CPU, and noise that persists."""

import math
from typing import Any

import numpy as np
import torch
from stable_baselines3 import SAC
from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN
from torch import Tensor

from prefrl.agents.sb3 import internals
from prefrl.agents.sb3.critics import CATEGORICAL, Critics, played_returns, projected
from prefrl.agents.sb3.persistence import drifted

_BATCHES = 16
"""The most updates whose batches are drawn, and whose targets are worked out, at once."""
_ROWS = 512
"""The targets pass through the critics in parts of this many rows, which fit into a CPU's cache."""
_ACTOR_EVERY = 2
"""The actor takes a step at every so many updates."""
_COVER_EVERY = 256
"""The bins are laid over the replay's returns anew after this many updates."""
_LONG_HORIZON = 200
"""Values are centred only beyond a horizon of so many steps. Over a shorter one, that makes a gait settle too early."""
_CENTRED_STEPS = 100
"""Centred values differ far less than long returns do, so their bins cover the returns of at most this many steps."""
_SKEW = 4
"""Lasting noise upsets a quick gait. Where returns span one step, this leaves most environments little of it."""
_EDGE = 1e-6
"""What stable-baselines3 adds to the slope of tanh before it takes the logarithm."""


class FastSAC(SAC, internals.Persistent):
    """With `categorical`, a stock policy gets our `Critics`. Any other critics get the stock update.

    Until an episode ends, only the differences between values matter. Over a long horizon, all values would drift
    together, so a share `centring` of the targets' mean is then taken off them.
    """

    def __init__(
        self,
        policy: Any,
        *args: Any,
        persistence: float = 1,
        centring: float = 1,
        categorical: bool = False,
        **settings: Any,
    ) -> None:
        self.persistence, self.centring, self.categorical = persistence, centring, categorical
        if categorical:
            policy = CATEGORICAL.get(self.policy_aliases.get(policy, policy), policy)
        super().__init__(policy, *args, **settings)

    @property
    def explores_itself(self) -> bool:
        return self.persistence > 1 and super().explores_itself

    def explore(self, observations: Any, untrained: bool) -> np.ndarray:
        mean, log_std = torch.stack(self.actor.get_action_dist_params(observations)[:2]).numpy(force=True)
        before = self.noise if self.noise.shape == mean.shape else np.zeros_like(mean)
        self.noise = drifted(before, self.persistence, self.action_space.np_random, _SKEW if self.n_steps == 1 else 1)
        actions = np.tanh(self.noise if untrained else mean + np.exp(log_std).clip(min=self.least_noise) * self.noise)
        return actions.reshape(-1, *self.action_space.shape or ())

    def train(self, gradient_steps: int, batch_size: int = 64) -> None:
        if not isinstance(self.critic, Critics):
            super().train(gradient_steps, batch_size)
            return
        optimizers = [self.actor.optimizer, self.critic.optimizer, *filter(None, [self.ent_coef_optimizer])]
        done = internals.begin_updates(self, optimizers, gradient_steps)
        for first in range(done, done + gradient_steps, _BATCHES):
            self._update(range(first, min(first + _BATCHES, done + gradient_steps)), batch_size)

    def _update(self, numbers: range, size: int) -> None:
        """Makes the updates that have these numbers in the run, all with the same target critics and temperature."""
        critics, actor, log_ps = self._critics, self.actor, []
        if any(number % _COVER_EVERY == 0 for number in numbers):
            self._cover_returns()
        weight = self.ent_coef_tensor if self.log_ent_coef is None else self.log_ent_coef.detach().exp()
        temperature, moves_actor = weight / critics.unit, actor.mu.weight.requires_grad
        for number, batch in zip(numbers, self._batches(len(numbers), size, temperature), strict=True):
            states, played, targets = batch
            _descend(critics.optimizer, (critics.logits(played).log_softmax(-1) * targets).sum() / -size)
            if moves_actor and number % _ACTOR_EVERY == 0:
                actions, log_p = self._sampled(states)
                values = critics.values(torch.cat([states, actions], 1)).amin(0)
                _descend(actor.optimizer, (temperature * log_p - values).mean())
                log_ps.append(log_p.detach())
        if log_ps and self.ent_coef_optimizer:
            self._adapt_temperature(torch.stack(log_ps))
        critics.renormalise()
        rate = 1 - (1 - self.tau) ** (len(numbers) / self.target_update_interval)
        for target, present in zip(self.critic_target.parameters(), critics.parameters(), strict=True):
            target.data.lerp_(present.data, rate)

    @property
    def _critics(self) -> Any:
        return self.critic

    @property
    def _horizon(self) -> int:
        return round(1 / max(1 - self.gamma, 1e-6))

    def _cover_returns(self) -> None:
        buffer: Any = self.replay_buffer
        rewards, dones, timeouts = (x[: buffer.size()] for x in (buffer.rewards, buffer.dones, buffer.timeouts))
        ends = bool((terminated := dones > timeouts).any())
        steps = _CENTRED_STEPS if self._horizon > _LONG_HORIZON and not ends else self._horizon
        self._critics.cover(played_returns(rewards, terminated, steps), ends)

    @torch.no_grad()
    def _batches(self, count: int, size: int, temperature: Tensor) -> list[tuple[Tensor, ...]]:
        """Returns for each update the features, the same beside the actions, and the probabilities to be learned."""
        buffer: Any = self.replay_buffer
        critics, data = self._critics, buffer.sample(count * size, env=self.get_vec_normalize_env())
        before, after = (
            self.actor.extract_features(x, self.actor.features_extractor).float()
            for x in (data.observations, data.next_observations)
        )
        discounts = (1 - data.dones) * (self.gamma if data.discounts is None else data.discounts)
        actions, log_p = self._sampled(after)
        target_critics: Any = self.critic_target
        inputs = torch.cat([after, actions], 1).split(_ROWS)
        later = torch.cat([target_critics.logits(part) for part in inputs], 1).softmax(-1)
        values, lowest = (later @ critics.bins).min(0)
        gained = (data.rewards - (1 - discounts) * critics.middle) / critics.unit
        gained -= discounts * temperature * log_p[:, None]
        if self._horizon > _LONG_HORIZON:
            gained -= self.centring * ~critics.ends * (gained + discounts * values[:, None]).mean()
        later = later[lowest, torch.arange(len(lowest), device=self.device)]
        targets = projected(gained + discounts * critics.bins, later)
        # A sample is dealt out in turn, since its order may mean something.
        columns = before, torch.cat([before, data.actions.float()], 1), targets
        return list(zip(*(x.view(size, count, -1).transpose(0, 1).contiguous() for x in columns), strict=True))

    def _sampled(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Returns actions and their log-probabilities, without the cost of torch's distributions."""
        actor: Any = self.actor
        latent = actor.latent_pi(features)
        mean, log_std = actor.mu(latent), actor.log_std(latent).clamp(LOG_STD_MIN, LOG_STD_MAX)
        noise = torch.randn_like(mean)
        actions = torch.addcmul(mean, log_std.exp(), noise).tanh()
        surprises = log_std + (1 + _EDGE - actions * actions).log() + (noise * noise + math.log(math.tau)) / 2
        return actions, -surprises.sum(1)

    def _adapt_temperature(self, log_ps: Tensor) -> None:
        """Takes one step in the place of one for each row of the (updates, batch) log-probabilities."""
        optimizer: Any = self.ent_coef_optimizer
        optimizer.param_groups[0]["lr"] = self.actor.optimizer.param_groups[0]["lr"] * len(log_ps)
        assert self.log_ent_coef is not None
        _descend(optimizer, -(self.log_ent_coef * (log_ps.mean() + float(self.target_entropy))).sum())


def _descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    weights = optimizer.param_groups[0]["params"]
    for weight, gradient in zip(weights, torch.autograd.grad(loss, weights), strict=True):
        weight.grad = gradient
    optimizer.step()
