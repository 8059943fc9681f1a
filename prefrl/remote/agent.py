"""An on-policy agent whose rollouts are played on the cluster."""

import copy
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import ray
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from prefrl.agents.reward_source import rewards_by_step
from prefrl.agents.roles import Reset
from prefrl.agents.sb3 import internals
from prefrl.agents.sb3.models import updating
from prefrl.agents.sb3.on_policy import add_rewards, reset_values
from prefrl.agents.sb3.saved import Sb3Policy
from prefrl.agents.sb3.units import standardise_by
from prefrl.compute.hardware import CPU
from prefrl.compute.randomness import GlobalStream
from prefrl.core import RewardModel, Trajectory, to_columns
from prefrl.remote.actors import STEP_COLUMNS
from prefrl.remote.pool import Pool
from prefrl.rewards.ensemble import Ensemble
from prefrl.rewards.roles import scorer_of


class RemoteAgent:
    """Only the update runs here. Each rollout is played with the newest weights, so it stays on-policy."""

    def __init__(self, model: OnPolicyAlgorithm, pool: Pool, seed: int) -> None:
        self.model, self.policy = model, Sb3Policy(model)
        self.rollout_steps = model.n_steps * model.n_envs
        self._pool = pool
        self._stream = GlobalStream(seed, model.device)
        self._version: int | None = None
        self._reward: Any = None
        model.set_logger(Logger(None, []))

    def collect(self, steps: int) -> list[Trajectory]:
        played = [piece for _ in range(math.ceil(steps / self.rollout_steps)) for piece in self._rollout(None)]
        standardise_by(self.model, played)
        return played

    def train(self, reward: RewardModel, steps: int, done: int, total: int) -> list[Trajectory]:
        if reward.version != self._version:
            self._version, self._reward = reward.version, ray.put(_snapshot(reward))
        played = []
        for before in range(done, done + steps, self.rollout_steps):
            played += self._rollout(self._reward)
            internals.set_progress(self.model, before, total)
            with self._stream.active(), updating(self.model.policy):
                self.model.train()
        if done + steps < total:
            standardise_by(self.model, played)
        return played

    def forget_reward(self, reset: Reset | None) -> None:
        self._version = None
        if reset:
            with self._stream.active():
                reset_values(self.model)

    def state_dict(self) -> dict[str, Any]:
        return {"model": internals.model_state(self.model), "stream": self._stream.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        internals.load_model_state(self.model, state["model"])
        self._stream.load_state_dict(state["stream"])

    def _rollout(self, reward: Any) -> list[Trajectory]:
        model, buffer = self.model, self.model.rollout_buffer
        weights = {name: weight.numpy(force=True) for name, weight in model.policy.state_dict().items()}
        rollout, learned = self._pool.rollout(weights, reward)
        model.num_timesteps += self.rollout_steps
        pieces = [piece for own in rollout["play"] for piece in own]
        if learned is None:
            return pieces
        pieces = [replace(piece, learned_rewards=np.array(own)) for piece, own in zip(pieces, learned, strict=True)]
        buffer.reset()
        for key, column in to_columns(buffer.observations).items():
            for env, own in enumerate(rollout["play"]):
                column[:, env] = np.concatenate([x.states[key][:-1] for x in own]).reshape(column[:, env].shape)
        for name in STEP_COLUMNS:
            getattr(buffer, name)[:] = rollout[name].swapaxes(0, 1)
        add_rewards(buffer, rewards_by_step(pieces, model.n_envs))
        buffer.pos, buffer.full = buffer.buffer_size, True
        return pieces


def _snapshot(reward: RewardModel) -> Any:
    """Returns a copy of what scoring needs, placed on the CPU."""
    scorer = copy.deepcopy(scorer_of(reward))
    if isinstance(scorer, Ensemble):
        scorer.move(CPU)
    return scorer
