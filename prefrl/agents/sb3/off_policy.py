"""SAC, DQN, or any other off-policy algorithm of stable-baselines3, on a learned reward."""

import math
from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import torch
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit
from stable_baselines3.her import HerReplayBuffer

from prefrl.agents.recorder import Recorder
from prefrl.agents.reward_source import RewardSource, rewards_by_step
from prefrl.agents.roles import Reset
from prefrl.agents.sb3 import internals
from prefrl.agents.sb3.models import resume_play, updating
from prefrl.agents.sb3.replay import load_replay_state, relabel, replay_state
from prefrl.agents.sb3.saved import Sb3Policy
from prefrl.agents.sb3.units import standardise_by
from prefrl.compute.hardware import torch_threads
from prefrl.compute.randomness import GlobalStream
from prefrl.core import RewardModel, Trajectory
from prefrl.errors import UsageError


class OffPolicyAgent:
    """Scores new steps as they enter the replay buffer, and all of them again when the model changes.

    That waits until a share `relabel_after` of the buffer is new since the last time, which bounds its cost per step.
    """

    def __init__(self, model: OffPolicyAlgorithm, recorder: Recorder, seed: int, relabel_after: float = 0.0) -> None:
        self.model, self.policy = model, Sb3Policy(model)
        self._frequency = cast(TrainFreq, model.train_freq)
        self._buffer = cast(ReplayBuffer, model.replay_buffer)
        self._env: Any = model.env
        if self._frequency.unit != TrainFrequencyUnit.STEP:
            raise UsageError("The agent's train_freq must count steps, not episodes.")
        if model.optimize_memory_usage or isinstance(self._buffer, HerReplayBuffer) or self._env is not recorder:
            raise UsageError(
                "Relabelling needs each step in the replay buffer as it was played, which rules out "
                "agent.memory, optimize_memory_usage and HerReplayBuffer."
            )
        if self._buffer.buffer_size < self._frequency.frequency:
            raise UsageError(f"agent.buffer_size={model.buffer_size} cannot hold the steps between two updates.")
        self.rollout_steps = self._frequency.frequency * model.n_envs
        self._buffer.reset()  # A user's model may arrive with true rewards in there.
        model.action_space.seed(seed)
        self._recorder = recorder
        self._source = RewardSource()
        self._stream = GlobalStream(seed, model.device)
        self._callback: Any = None
        self._version: int | None = None
        self._relabel_after, self._relabelled_at = relabel_after, 0
        self._owed_updates = 0
        self._true_rewards: np.ndarray | None = None

    def keep_true_rewards(self) -> None:
        """Keeps them beside the replay buffer, for a reward that adds them to the learned ones."""
        self._true_rewards = np.zeros_like(self._buffer.rewards)

    def collect(self, steps: int) -> list[Trajectory]:
        self._version = None
        with self._stream.active():
            played = [x for _ in range(math.ceil(steps / self.rollout_steps)) for x in self._rollout(math.inf)]
        standardise_by(self.model, played)
        return played

    def train(self, reward: RewardModel, steps: int, done: int, total: int) -> list[Trajectory]:
        model, buffer, played = self.model, self._buffer, []
        due = model.num_timesteps - self._relabelled_at >= self._relabel_after * buffer.size() * model.n_envs
        if self._version is None or (due and reward.version != self._version):
            relabel(model, reward, self._true_rewards)
            self._version, self._relabelled_at = reward.version, model.num_timesteps
        updates = model.gradient_steps if model.gradient_steps >= 0 else self.rollout_steps
        with self._stream.active(), updating(model.policy):
            if self._owed_updates:
                model.train(batch_size=model.batch_size, gradient_steps=self._owed_updates)
                self._owed_updates = 0
            for _ in range(math.ceil(steps / self.rollout_steps)):
                pieces = self._source.assign(reward, self._rollout(total))
                rows = np.arange(buffer.pos - self._frequency.frequency, buffer.pos)
                buffer.rewards[rows] = rewards_by_step(pieces, model.n_envs)
                played += pieces
                if updates and model.num_timesteps > model.learning_starts:
                    model.train(batch_size=model.batch_size, gradient_steps=updates)
        if done + steps < total:  # The final policy keeps the statistics that it was trained with.
            standardise_by(model, played)
        return played

    def forget_reward(self, reset: Reset | None) -> None:
        """Starts the critics afresh, as PEBBLE does after pre-training. An actor keeps what it learned."""
        policy: Any = self.model.policy
        name = next((name for name in ("critic", "q_net", "quantile_net") if hasattr(policy, name)), None)
        self._version = None
        if name is None or reset is None:
            return
        self._owed_updates = reset.updates
        critic = getattr(policy, name)
        encoder = set(critic.features_extractor.modules())
        with self._stream.active():
            for layer in critic.modules():
                if isinstance(layer, torch.nn.Linear) and layer not in encoder:
                    layer.reset_parameters()
        (getattr(critic, "optimizer", None) or policy.optimizer).state.clear()
        if target := getattr(policy, f"{name}_target", None):
            target.load_state_dict(critic.state_dict())

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": internals.model_state(self.model),
            "replay": replay_state(self._buffer),
            **({} if self._true_rewards is None else {"true_rewards": self._true_rewards}),
            "version": self._version,
            "relabelled_at": self._relabelled_at,
            "recorder": self._recorder.state_dict(),
            "seen": internals.last_observations(self.model),
            "source": self._source.state_dict(),
            "stream": self._stream.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        buffer, self._callback, self._version = self._buffer, internals.start_learning(self.model), state["version"]
        internals.load_model_state(self.model, state["model"])
        load_replay_state(buffer, state["replay"])
        self._relabelled_at = state["relabelled_at"]
        if self._true_rewards is not None:
            self._true_rewards[:] = state["true_rewards"]
        seen, continued = resume_play(self._env, self._recorder, state["recorder"], state["seen"])
        internals.continue_from(self.model, seen)
        if not continued:  # The episodes under way count as cut off by a time limit.
            buffer.timeouts[buffer.pos - 1] += 1 - buffer.dones[buffer.pos - 1]
            buffer.dones[buffer.pos - 1] = 1
        self._source.load_state_dict(state["source"])
        self._stream.load_state_dict(state["stream"])

    def _rollout(self, total: float) -> list[Trajectory]:
        model: Any = self.model
        self._callback = self._callback or internals.start_learning(model)
        # Schedules read this at each step. It stays at its highest while there is nothing to learn from.
        internals.set_total_steps(model, max(total, model.num_timesteps + self.rollout_steps))
        with torch_threads(1):
            model.collect_rollouts(
                self._env, self._callback, self._frequency, self._buffer, model.action_noise, model.learning_starts
            )
        pieces, end = self._recorder.take(), self._buffer.pos
        if self._true_rewards is not None:
            true = np.concatenate([piece.privileged["true_reward"] for piece in pieces]).reshape(model.n_envs, -1).T
            self._true_rewards[np.arange(end - len(true), end)] = true
        return pieces
