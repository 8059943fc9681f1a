"""Contrastive Preference Learning (Hejna et al. 2024), which learns a policy from comparisons with no reward model.

prefrl offline episodes=FILE agent=custom agent._target_=examples.cpl.Cpl reward=none
"""

import numpy as np
import torch
from gymnasium import spaces
from torch import nn
from torch.nn.functional import logsigmoid


class Cpl:
    """For Box observations and actions. A fragment scores the more, the likelier the policy finds its actions.

    The first `cloning` updates copy the play. `bias` below 1 then keeps the policy among the actions that it has seen.
    """

    n_steps = 64

    def __init__(
        self,
        observation_space: spaces.Box,
        action_space: spaces.Box,
        rate: float = 1e-3,
        temperature: float = 0.1,
        bias: float = 0.5,
        pairs: int = 32,
        cloning: int = 200,
    ) -> None:
        inputs, outputs = spaces.flatdim(observation_space), spaces.flatdim(action_space)
        self.network = nn.Sequential(
            nn.Linear(inputs, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, outputs), nn.Tanh()
        )
        self.optimizer = torch.optim.Adam(self.network.parameters(), rate)
        self.centre, self.reach = (action_space.high + action_space.low) / 2, (action_space.high - action_space.low) / 2
        self.temperature, self.bias, self.pairs, self.cloning, self.updates = temperature, bias, pairs, cloning, 0

    def mean(self, observations: np.ndarray) -> torch.Tensor:
        return self.network(torch.tensor(observations, dtype=torch.float32).flatten(1).asinh())

    def log_likelihoods(self, trajectories: list) -> torch.Tensor:
        """Returns one for each trajectory, up to a constant, under a Gaussian of fixed width."""
        played = [x.played() for x in trajectories]
        actions = (np.concatenate([x.actions for x in played]) - self.centre) / self.reach
        means = self.mean(np.concatenate([x.observations[:-1] for x in played]))
        errors = (means - torch.tensor(actions, dtype=torch.float32).flatten(1)).square().sum(1)
        return -torch.stack([steps.sum() for steps in errors.split([len(x) for x in played])])

    @torch.no_grad()
    def act(self, observations: np.ndarray, deterministic: bool) -> np.ndarray:
        mean = self.mean(observations)
        actions = mean if deterministic else mean + 0.3 * torch.randn(mean.shape)
        return self.centre + self.reach * actions.numpy().reshape(-1, *self.centre.shape)

    def learn(self, trajectories: list, comparisons) -> None:
        drawn = [comparisons[place] for place in np.random.randint(len(comparisons), size=self.pairs)]
        drawn = [answer for answer in drawn if answer.p_first is not None]
        if self.updates < self.cloning or not drawn:
            loss = -self.log_likelihoods(trajectories).sum() / sum(map(len, trajectories))
        else:
            sides = [side for answer in drawn for side in answer.query.open()[:2]]
            first, second = self.temperature * self.log_likelihoods(sides).view(-1, 2).T
            p_first = torch.tensor([answer.p_first for answer in drawn])
            wins, losses = logsigmoid(first - self.bias * second), logsigmoid(second - self.bias * first)
            loss = -(p_first * wins + (1 - p_first) * losses).mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.updates += 1

    def state_dict(self) -> dict:
        return {"network": self.network.state_dict(), "optimizer": self.optimizer.state_dict(), "updates": self.updates}

    def load_state_dict(self, state: dict) -> None:
        self.network.load_state_dict(state["network"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.updates = state["updates"]
