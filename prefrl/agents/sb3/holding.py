"""An agent that starts from a trained policy, and relearns its values before that policy moves."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.distributions import CategoricalDistribution, DiagGaussianDistribution

from prefrl.agents.roles import ControlAgent, Reset
from prefrl.agents.sb3.internals import Persistent
from prefrl.core import RewardModel, Trajectory, from_columns
from prefrl.formats.state import Stateful
from prefrl.sequences import join

_SHARE, _MOST_STEPS = 0.1, 50_000
"""The policy is held for this share of the run, up to so many steps."""
_NOISE, _SUREST = 0.2, 0.9
"""A trained policy hardly varies. It gets this share of the actions' reach as noise, or at most this mean certainty."""
_FAR = 0.5
"""An action that is off by this share of its reach costs as much as another choice does."""
_AT_ONCE = 1_024


class Holding(Stateful):
    _STATE = ("_agent", "_first", "_held", "_varied")

    def __init__(self, agent: ControlAgent) -> None:
        self._agent, self._held, self._varied = agent, 0, False
        self._model = model = agent.policy.model
        own = model.policy_kwargs | ({"use_sde": True} if model.use_sde else {})
        with torch.random.fork_rng(devices=[]):
            self._first = model.policy_class(model.observation_space, model.action_space, model.lr_schedule, **own)
        self._first.to(model.device).load_state_dict(model.policy.state_dict())
        self._chooses_by_values = hasattr(model.policy, "q_net")

    def collect(self, steps: int) -> list[Trajectory]:
        with self._holding(noise=_NOISE):
            played = [] if self._varied else self._agent.collect(1)
            if played:
                self._vary(played)
            left = steps - sum(map(len, played))
            return played + (self._agent.collect(left) if left > 0 else [])

    def train(self, reward: RewardModel, steps: int, done: int, total: int) -> list[Trajectory]:
        played = []
        if not self._held:
            self._agent.forget_reward(None if self._chooses_by_values else Reset())
        if (held := min(steps, math.ceil(min(_SHARE * total, _MOST_STEPS)) - self._held)) > 0:
            with self._holding():
                played = self._agent.train(reward, held, done, total)
        self._held += (used := sum(map(len, played)))
        return played + (self._agent.train(reward, steps - used, done + used, total) if used < steps else [])

    def distances(self, trajectories: Sequence[Trajectory]) -> np.ndarray:
        """Returns how far each step's action is from the first policy's likeliest one. Another choice is 1."""
        states, actions, space = _seen(trajectories), join([x.actions for x in trajectories]), self._model.action_space
        blocks = ({k: x[row : row + _AT_ONCE] for k, x in states.items()} for row in range(0, len(actions), _AT_ONCE))
        usual = np.concatenate([self._first.predict(from_columns(x), deterministic=True)[0] for x in blocks])
        if isinstance(space, spaces.Box):
            gaps = np.square((actions - usual) / (_FAR * np.maximum((space.high - space.low) / 2, 1e-9)))
        else:
            gaps = actions != usual.reshape(actions.shape)
        return gaps.reshape(len(actions), -1).mean(axis=1)

    @contextmanager
    def _holding(self, noise: float = 0.0) -> Iterator[None]:
        """An agent that chooses by its values has no actor to hold. The first policy then plays for it."""
        model, policy = self._model, self._model.policy
        weights = set(getattr(policy, "actor", policy).parameters())
        if hasattr(policy, "value_net"):
            weights -= {*policy.mlp_extractor.value_net.parameters(), *policy.value_net.parameters()}
        frozen = [] if self._chooses_by_values else [weight.requires_grad_(False) for weight in weights]
        if isinstance(model, Persistent):
            model.guide, model.least_noise = self._first, noise
        try:
            yield
        finally:
            for weight in frozen:
                weight.requires_grad_(True)
            if isinstance(model, Persistent):
                del model.guide, model.least_noise

    @torch.no_grad()
    def _vary(self, played: Sequence[Trajectory]) -> None:
        """Leaves each likeliest action as it is. Values that are also the policy shrink to the new reward's size."""
        policy, space, self._varied = self._model.policy, self._model.action_space, True
        seen, kind = policy.obs_to_tensor(from_columns(_seen(played)))[0], getattr(policy, "action_dist", None)
        if isinstance(kind, DiagGaussianDistribution):
            policy.log_std.clamp_(min=policy.log_std.new_tensor(_NOISE * (space.high - space.low).ravel() / 2).log())
        elif isinstance(kind, CategoricalDistribution):
            logits = policy.get_distribution(seen).distribution.logits
            factors = 0.7 ** torch.arange(20.0)
            _scale(
                policy.action_net, next((x for x in factors if (x * logits).softmax(1).amax(1).mean() <= _SUREST), 1)
            )
        elif self._chooses_by_values:
            factor = 1 / policy.q_net(seen).square().mean().sqrt().clamp(min=1)
            for network in (policy.q_net, policy.q_net_target):
                _scale(network.q_net[-1], factor)


def _seen(trajectories: Sequence[Trajectory]) -> dict[str, np.ndarray]:
    return join([{key: column[:-1] for key, column in x.states.items()} for x in trajectories])


def _scale(layer: Any, factor: Any) -> None:
    for weight in layer.parameters():
        weight.mul_(float(factor))
