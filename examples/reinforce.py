"""An agent of one's own: prefrl train env=cartpole agent=custom agent._target_=examples.reinforce.Reinforce"""

import numpy as np
import torch
from gymnasium import spaces


class Reinforce:
    """The plain policy gradient with a linear policy, for Box observations and Discrete actions."""

    n_steps = 128

    def __init__(self, observation_space: spaces.Box, action_space: spaces.Discrete, rate: float = 0.1) -> None:
        self.network = torch.nn.Linear(spaces.flatdim(observation_space), int(action_space.n))
        self.optimizer = torch.optim.Adam(self.network.parameters(), rate)

    def policy(self, observations: np.ndarray) -> torch.distributions.Categorical:
        return torch.distributions.Categorical(logits=self.network(torch.tensor(observations).float().asinh()))

    def act(self, observations: np.ndarray, deterministic: bool) -> np.ndarray:
        return (self.policy(observations).mode if deterministic else self.policy(observations).sample()).numpy()

    def learn(self, trajectories: list) -> None:
        ahead = [np.convolve(x.learned_rewards[::-1], 0.95 ** np.arange(len(x)))[: len(x)][::-1] for x in trajectories]
        returns = torch.tensor(np.concatenate(ahead))
        policy = self.policy(np.concatenate([x.observations[:-1] for x in trajectories]))
        log_p = policy.log_prob(torch.tensor(np.concatenate([x.actions for x in trajectories])))
        self.optimizer.zero_grad()
        (-log_p * (returns - returns.mean())).mean().backward()
        self.optimizer.step()

    def state_dict(self) -> dict:
        return {"network": self.network.state_dict(), "optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state: dict) -> None:
        self.network.load_state_dict(state["network"])
        self.optimizer.load_state_dict(state["optimizer"])
