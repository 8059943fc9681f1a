"""Holds a trained policy as it is while its values are learned anew, and measures how far later play strays from it."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.distributions import DiagGaussianDistribution

from prefrl.agents.sb3.actors import Sb3Actor
from prefrl.core import Trajectory, from_columns
from prefrl.formats.state import Stateful
from prefrl.play.roles import Rollout
from prefrl.sequences import join
from prefrl.targets import parameters

_SHARE = 0.1
"""The policy is held for this share of the run."""
_MOST_STEPS = 50_000
"""It is held for no more steps than this."""
_NOISE = 0.2
"""A trained policy hardly varies, so the warm-up adds noise of this share of the actions' reach."""
_SUREST = 0.9
"""A policy of choices is softened until its likeliest one has at most this probability, on average."""
_FAR = 0.5
"""An action that is off by this share of its reach costs as much as another choice does."""
_AT_ONCE = 1_024


def values_of(policy: Any) -> str | None:
    """Returns the name of the network by whose values this policy chooses, or None if it has an actor."""
    return next((name for name in ("q_net", "quantile_net") if hasattr(policy, name)), None)


class Hold(Stateful):
    _STATE = ("first", "steps", "_varied")

    def __init__(self, actor: Sb3Actor) -> None:
        self._actor, self._model, model = actor, actor.model, actor.model
        settings = model.policy_kwargs | ({"use_sde": True} if model.use_sde else {})
        with torch.random.fork_rng(devices=[]):
            self.first = model.policy_class(model.observation_space, model.action_space, model.lr_schedule, **settings)
        self.first.to(model.device).load_state_dict(model.policy.state_dict())
        self.steps = 0
        """How many steps the policy has been held for."""
        self._varied, self._length = False, 0

    def begin(self, learning: bool, total: int) -> None:
        self._length = math.ceil(min(_SHARE * total, _MOST_STEPS))
        self._actor.least_noise = 0.0 if learning else _NOISE
        self._guide()

    def note(self, rollout: Rollout) -> None:
        if rollout.rewards is not None:
            self.steps += len(rollout.rewards)
            if self.steps >= self._length:  # A run that is given more steps later must not be held again.
                self.steps = _MOST_STEPS
        elif not self._varied:
            self._vary(rollout.pieces)
        self._guide()

    @contextmanager
    def freezing(self) -> Iterator[None]:
        """Keeps an update from moving the actor, for as long as that is held."""
        policy, frozen = self._model.policy, []
        if self.steps < self._length and not values_of(policy):
            named = getattr(policy, "actor", policy).named_parameters()
            frozen = [x.requires_grad_(False) for name, x in named if "value_net" not in name and "critic" not in name]
        try:
            yield
        finally:
            for weight in frozen:
                weight.requires_grad_(True)

    def _guide(self) -> None:
        """A policy that chooses by its values has no actor to hold, so the first policy plays for it."""
        self._actor.guide = self.first if self.steps < self._length and values_of(self.first) else None

    @torch.no_grad()
    def _vary(self, played: Sequence[Trajectory]) -> None:
        """Leaves each likeliest action as it is. Values that are also the policy shrink to the new reward's size."""
        policy, space, self._varied = self._model.policy, self._model.action_space, True
        seen = from_columns(_seen(played, policy))
        if name := values_of(policy):
            factor = 1 / getattr(policy, name)(policy.obs_to_tensor(seen)[0]).square().mean().sqrt().clamp(min=1)
            for network in (getattr(policy, name), getattr(policy, f"{name}_target")):
                _scale(getattr(network, name)[-1], factor)
        elif isinstance(getattr(policy, "action_dist", None), DiagGaussianDistribution):
            policy.log_std.clamp_(min=policy.log_std.new_tensor(_NOISE * (space.high - space.low).ravel() / 2).log())
        elif isinstance(space, spaces.Discrete):
            logits: list[torch.Tensor] = []
            with policy.action_net.register_forward_hook(lambda layer, inputs, outputs: logits.append(outputs)):
                policy.predict(seen, deterministic=True)
            soft = (x for x in 0.7 ** np.arange(20) if (x * logits[0]).softmax(1).amax(1).mean() <= _SUREST)
            _scale(policy.action_net, next(soft, 1))


def distances(first: Any, trajectories: Sequence[Trajectory]) -> np.ndarray:
    """Returns how far each step's action is from the likeliest one of the policy `first`. Another choice is 1."""
    actions, space = join([x.actions for x in trajectories]), first.action_space
    usual = _likeliest_actions(first, trajectories).reshape(actions.shape)
    if isinstance(space, spaces.Box):
        gaps = np.square((actions - usual) / (_FAR * np.maximum((space.high - space.low) / 2, 1e-9)))
    else:
        gaps = actions != usual
    return gaps.reshape(len(actions), -1).mean(axis=1)


@torch.no_grad()
def _likeliest_actions(policy: Any, trajectories: Sequence[Trajectory]) -> np.ndarray:
    """A recurrent policy reads each trajectory from its first step, with an empty memory."""
    states, lengths = _seen(trajectories, policy), np.array([len(x) for x in trajectories])
    if hasattr(policy, "lstm_actor"):
        blocks = [lengths.cumsum() - lengths + np.minimum(step, lengths - 1) for step in range(lengths.max())]
    else:
        blocks = np.split(np.arange(lengths.sum()), range(_AT_ONCE, lengths.sum(), _AT_ONCE))
    masks = None if any(x.masks is None for x in trajectories) else join([x.masks for x in trajectories])
    chosen, memory = [], None
    for rows in blocks:
        seen = from_columns({key: column[rows] for key, column in states.items()})
        if masks is not None and hasattr(policy, "q_net"):
            values = policy.q_net(policy.obs_to_tensor(seen)[0]).numpy(force=True)
            actions = np.where(masks[rows], values, -np.inf).argmax(1)
        elif masks is not None and "action_masks" in parameters(policy.predict):
            actions, _ = policy.predict(seen, deterministic=True, action_masks=masks[rows])
        else:
            actions, memory = policy.predict(seen, memory, None, True)
        chosen.append(actions)
    return np.concatenate(chosen)[np.unique(np.concatenate(blocks), return_index=True)[1]]


def _seen(trajectories: Sequence[Trajectory], policy: Any) -> dict[str, np.ndarray]:
    """A policy with `agent.memory` sees zeros before each trajectory's first step, as it does in an episode."""
    wanted = policy.observation_space.shape

    def stacked(column: np.ndarray) -> np.ndarray:
        if not wanted or column.ndim < 2 or (frames := wanted[0] // column.shape[1]) < 2:
            return column
        padded = np.concatenate([np.zeros_like(column[:1])] * (frames - 1) + [column])
        return np.concatenate([padded[first : first + len(column)] for first in range(frames)], axis=1)

    return join([{key: stacked(column[:-1]) for key, column in x.states.items()} for x in trajectories])


def _scale(layer: Any, factor: Any) -> None:
    for weight in layer.parameters():
        weight.mul_(float(factor))
