"""PPO, or any other on-policy algorithm of stable-baselines3, on a learned reward."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from prefrl.agents.recorder import Recorder
from prefrl.agents.reward_source import RewardSource, rewards_by_step
from prefrl.agents.roles import Reset
from prefrl.agents.sb3 import internals, ppo
from prefrl.agents.sb3.models import resume_play, updating
from prefrl.agents.sb3.saved import Sb3Policy
from prefrl.agents.sb3.units import standardise_by
from prefrl.compute.hardware import torch_threads
from prefrl.compute.randomness import GlobalStream
from prefrl.core import RewardModel, Trajectory


def add_rewards(buffer: RolloutBuffer, rewards: np.ndarray) -> None:
    """Adds (steps, envs) rewards to a rollout that was played with none but the time-limit bootstrap.

    Its advantages have been estimated already. They are linear in the rewards, so each gains their discounted sum.
    """
    sums, decays = rewards.astype(np.float32), buffer.gamma * buffer.gae_lambda * (1 - buffer.episode_starts)
    for step in reversed(range(len(sums) - 1)):
        sums[step] += decays[step + 1] * sums[step + 1]
    buffer.rewards += rewards
    buffer.advantages += sums
    buffer.returns += sums


class OnPolicyTraining(ABC):
    """Calls the two halves of `learn()` itself, so that schedules span the run and not one round."""

    def __init__(self, model: OnPolicyAlgorithm, seed: int) -> None:
        self.model, self.policy = model, Sb3Policy(model)
        self.rollout_steps = model.n_steps * model.n_envs
        self._stream = GlobalStream(seed, model.device)
        self._is_plain = ppo.is_plain(model)

    @abstractmethod
    def _fill(self, reward: RewardModel | None) -> list[Trajectory]:
        """Plays a rollout into the model's buffer."""

    def play_rollout(self) -> list[Trajectory]:
        with self._stream.active():
            return self._fill(None)

    def collect(self, steps: int) -> list[Trajectory]:
        played = [piece for _ in range(math.ceil(steps / self.rollout_steps)) for piece in self.play_rollout()]
        standardise_by(self.model, played)
        return played

    def train(self, reward: RewardModel, steps: int, done: int, total: int) -> list[Trajectory]:
        model, played = self.model, []
        with self._stream.active():
            for before in range(done, done + steps, self.rollout_steps):
                played += self._fill(reward)
                internals.set_progress(model, before, total)
                with updating(model.policy):
                    ppo.update(model) if self._is_plain else model.train()
        if done + steps < total:  # The final policy keeps the statistics that it was trained with.
            standardise_by(model, played)
        return played

    def forget_reward(self, reset: Reset | None) -> None:
        """Starts the value head afresh, as PrefPPO does after pre-training. The actor keeps what it has learned."""
        policy = self.model.policy
        with self._stream.active():
            for network, gain in [(policy.mlp_extractor.value_net, 2**0.5), (policy.value_net, 1.0)] if reset else ():
                network.apply(partial(policy.init_weights, gain=gain))
                for weight in network.parameters():
                    policy.optimizer.state.pop(weight, None)

    def state_dict(self) -> dict[str, Any]:
        return {"model": internals.model_state(self.model), "stream": self._stream.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        internals.load_model_state(self.model, state["model"])
        self._stream.load_state_dict(state["stream"])


class OnPolicyAgent(OnPolicyTraining):
    """Plays in this process."""

    def __init__(self, model: OnPolicyAlgorithm, recorder: Recorder, seed: int) -> None:
        super().__init__(model, seed)
        self._player, self._recorder, self._source = model, recorder, RewardSource()
        self._env: Any = model.env  # The recorder, or a frame stack on top of it.
        self._callback: Any = None

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "recorder": self._recorder.state_dict(),
            "seen": internals.last_observations(self._player),
            "starts": internals.episode_starts(self._player),
            "source": self._source.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._callback = internals.start_learning(self._player)
        super().load_state_dict(state)
        seen, continued = resume_play(self._env, self._recorder, state["recorder"], state["seen"])
        internals.continue_from(self._player, seen, state["starts"] if continued else None)
        self._source.load_state_dict(state["source"])

    def _fill(self, reward: RewardModel | None) -> list[Trajectory]:
        rollout = self._rollout()
        if reward is None:
            return rollout["pieces"]
        pieces = self._source.assign(reward, rollout["pieces"])
        self._add_rewards(rewards_by_step(pieces, self.model.n_envs), rollout)
        return pieces

    def _rollout(self) -> dict[str, Any]:
        """Fills the model's buffer, but for the learned rewards. The result has the `pieces` that were played."""
        return self._play()

    def _add_rewards(self, rewards: np.ndarray, rollout: Mapping[str, Any]) -> None:
        add_rewards(self.model.rollout_buffer, rewards)

    def _play(self) -> dict[str, Any]:
        player = self._player
        self._callback = self._callback or internals.start_learning(player)
        with torch_threads(1):  # Acting is too little work to share, and torch's idle threads would spin against ALE's.
            if self._is_plain and player is self.model:
                ppo.play(player, self._env)
            else:
                player.collect_rollouts(self._env, self._callback, player.rollout_buffer, player.n_steps)
        return {"pieces": self._recorder.take()}
