"""Replay that favours the latest play (Hu et al. 2024, QPA)."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from prefrl.agents.sb3 import internals
from prefrl.agents.sb3.q_lambda import QLambda
from prefrl.core import RewardModel, Trajectory
from prefrl.errors import UsageError


@dataclass
class RecentSamples:
    """A view of any replay buffer, in which `share` of each sample comes from the latest `rows` rows."""

    buffer: ReplayBuffer
    share: float
    rows: int

    def __getattr__(self, name: str) -> Any:
        return getattr(self.buffer, name)

    def sample(self, batch_size: int, env: Any = None) -> Any:
        buffer, recent = self.buffer, np.arange(batch_size) < self.share * batch_size
        ages = np.random.randint(np.where(recent, min(self.rows, buffer.size()), buffer.size()))
        return internals.samples_at(buffer, (buffer.pos - 1 - ages) % buffer.buffer_size, env)


class FavouringRecent:
    """An agent whose model draws `share` of each batch from the latest `steps` steps."""

    def __init__(self, agent: Any, model: OffPolicyAlgorithm, share: float, steps: int) -> None:
        if isinstance(model, QLambda):
            raise UsageError("agent=qlambda chooses its own steps to learn from. Set method.recent_share=0.")
        assert model.replay_buffer is not None
        self._agent, self._model = agent, model
        self._view: Any = RecentSamples(model.replay_buffer, share, math.ceil(steps / model.n_envs))
        self.state_dict, self.load_state_dict = agent.state_dict, agent.load_state_dict

    def collect(self, steps: int) -> list[Trajectory]:
        with self._favouring():
            return self._agent.collect(steps)

    def train(self, reward: RewardModel, steps: int, done: int, total: int) -> list[Trajectory]:
        with self._favouring():
            return self._agent.train(reward, steps, done, total)

    @contextmanager
    def _favouring(self) -> Iterator[None]:
        self._model.replay_buffer = self._view
        try:
            yield
        finally:
            self._model.replay_buffer = self._view.buffer
