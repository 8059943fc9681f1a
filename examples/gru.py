"""A recurrent reward network.

prefrl train env=recall reward=custom reward.network._target_=examples.gru.Gru
"""

import torch
from gymnasium import spaces
from torch import Tensor, nn


class Gru(nn.Module):
    """For Box observations and Discrete actions."""

    def __init__(self, observation_space: spaces.Box, action_space: spaces.Discrete, width: int = 32) -> None:
        super().__init__()
        self.actions = int(action_space.n)
        self.cell = nn.GRUCell(spaces.flatdim(observation_space) + self.actions, width)
        self.head = nn.Linear(width, 1)

    def forward(self, obs: Tensor, action: Tensor, next_obs: Tensor, position_ids: Tensor) -> Tensor:
        """Naming `position_ids` asks for packed rows: (rows, width, ...) in, (rows, width) out."""
        steps = torch.cat([obs.flatten(2), nn.functional.one_hot(action, self.actions)], dim=2)
        state = steps.new_zeros(len(steps), self.cell.hidden_size)
        states = []
        for step, position in zip(steps.unbind(1), position_ids.unbind(1), strict=True):
            # Position 0 opens another fragment, which must not inherit its neighbour's state.
            state = self.cell(step, state * (position > 0)[:, None])
            states.append(state)
        return self.head(torch.stack(states, dim=1))[..., 0]
