"""Behaviour cloning, as a start for the policy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from torch.nn.functional import cross_entropy, mse_loss

from prefrl.agents.sb3 import internals
from prefrl.agents.sb3.models import freeze_statistics, standardise_by
from prefrl.compute.randomness import GlobalStream
from prefrl.core import Trajectory, from_columns
from prefrl.errors import UsageError
from prefrl.sequences import join

_BATCH = 128
"""The number of demonstrated steps in each batch."""
_LEARNING_RATE = 1e-3


def clone(model: BaseAlgorithm, demos: Sequence[Trajectory], updates: int, seed: int) -> None:
    """Trains the policy to take the demonstrated actions. The agent's own optimiser is left alone."""
    policy: Any = model.policy
    states = join([{key: column[:-1] for key, column in demo.states.items()} for demo in demos])
    actions = join([demo.actions for demo in demos])
    stacked = "obs" in states and states["obs"].shape[1:] != model.observation_space.shape
    if stacked or hasattr(policy, "lstm_actor"):
        raise UsageError("A policy with memory cannot be cloned from single steps. Add demo.clone_updates=0.")
    standardise_by(model, demos)
    freeze_statistics(model)  # Other statistics would change what the clone does.
    optimizer = torch.optim.Adam(policy.parameters(), _LEARNING_RATE)
    policy.set_training_mode(True)
    with GlobalStream(seed, model.device).active():
        for _ in range(updates):
            rows = np.random.randint(len(actions), size=_BATCH)
            observations, _ = policy.obs_to_tensor(from_columns({key: x[rows] for key, x in states.items()}))
            optimizer.zero_grad()
            cloning_loss(policy, observations, actions[rows]).backward()
            optimizer.step()
    policy.zero_grad()
    policy.set_training_mode(False)


def cloning_loss(policy: Any, observations: Any, actions: np.ndarray) -> torch.Tensor:
    continuous = isinstance(policy.action_space, spaces.Box)
    if continuous:
        # Only the mean is fitted: the likelihood of an expert's exact actions would leave no exploration.
        target = torch.as_tensor(policy.scale_action(actions) if policy.squash_output else actions).float()
        return mse_loss(
            internals.likeliest_actions(policy, observations).flatten(1), target.to(policy.device).flatten(1)
        )
    taken = torch.as_tensor(actions, device=policy.device)
    if isinstance(policy, ActorCriticPolicy):
        return -policy.evaluate_actions(observations, taken.float())[1].mean()
    values = policy.q_net(observations) if hasattr(policy, "q_net") else policy.quantile_net(observations).mean(1)
    return cross_entropy(values, taken.long())
