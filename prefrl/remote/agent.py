"""An on-policy agent whose rollouts are played on the cluster."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import ray
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from prefrl.agents.objective import Objective
from prefrl.agents.reward_source import rewards_by_step
from prefrl.agents.roles import Reset
from prefrl.agents.sb3.on_policy import OnPolicyTraining, add_rewards
from prefrl.compute.hardware import CPU
from prefrl.core import RewardModel, Trajectory, to_columns
from prefrl.remote.actors import STEP_COLUMNS
from prefrl.remote.pool import Pool
from prefrl.rewards.ensemble import Ensemble
from prefrl.rewards.roles import scorer_of


class RemoteAgent(OnPolicyTraining):
    """Only the update runs here. Each rollout is played with the newest weights, so it stays on-policy."""

    def __init__(self, model: OnPolicyAlgorithm, pool: Pool, seed: int) -> None:
        super().__init__(model, seed)
        self._pool = pool
        self._version: int | None = None
        self._reward: Any = None
        model.set_logger(Logger(None, []))

    def forget_reward(self, reset: Reset | None) -> None:
        self._version = None
        super().forget_reward(reset)

    def _fill(self, reward: RewardModel | None) -> list[Trajectory]:
        model, buffer = self.model, self.model.rollout_buffer
        if reward is not None and reward.version != self._version:
            self._version, self._reward = reward.version, ray.put(_snapshot(reward))
        weights = {name: weight.numpy(force=True) for name, weight in model.policy.state_dict().items()}
        rollout, learned = self._pool.rollout(weights, None if reward is None else self._reward)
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
    if isinstance(reward, Objective):
        own = copy.copy(reward)
        own.reward = _snapshot(reward.reward)
        return own
    scorer = copy.deepcopy(scorer_of(reward))
    if isinstance(scorer, Ensemble):
        scorer.move(CPU)
    return scorer
