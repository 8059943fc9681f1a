"""PPO, or any other on-policy algorithm of stable-baselines3, on a learned reward."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from prefrl.agents.models import explaining_nan, start_learning
from prefrl.agents.payer import Payer, paid_by_step
from prefrl.agents.recorder import Recorder
from prefrl.agents.state import load_model_state, model_state, resume_play
from prefrl.core import RewardModel, Trajectory
from prefrl.hardware import torch_threads
from prefrl.randomness import GlobalStream


class OnPolicyAgent:
    """Calls the two halves of `learn()` itself, so that schedules span the run and not one round."""

    def __init__(self, model: OnPolicyAlgorithm, recorder: Recorder, seed: int) -> None:
        self.model = model
        self.rollout_steps = model.n_steps * model.n_envs
        self._recorder = recorder
        self._env: Any = model.env  # The recorder, or a frame stack on top of it.
        self._payer = Payer()
        self._stream = GlobalStream(seed, model.device)
        self._callback: Any = None

    def collect(self, steps: int) -> list[Trajectory]:
        with self._stream.active():
            return [piece for _ in range(math.ceil(steps / self.rollout_steps)) for piece in self._rollout(None)]

    def train(self, reward: RewardModel, steps: int, done: int, total: int) -> list[Trajectory]:
        played = []
        with self._stream.active():
            for before in range(done, done + steps, self.rollout_steps):
                played += self._rollout(reward)
                self.model._update_current_progress_remaining(before, total)
                with explaining_nan(self.model.policy):
                    self.model.train()
        return played

    def forget_reward(self) -> None:
        """There is nothing to do: the values are fitted to each rollout anew."""

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": model_state(self.model),
            "recorder": self._recorder.state_dict(),
            "seen": self.model._last_obs,
            "starts": self.model._last_episode_starts,
            "payer": self._payer.state_dict(),
            "stream": self._stream.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._callback = start_learning(self.model)
        load_model_state(self.model, state["model"])
        self.model._last_obs, continued = resume_play(self._env, self._recorder, state["recorder"], state["seen"])
        if continued:
            self.model._last_episode_starts = state["starts"]
        self._payer.load_state_dict(state["payer"])
        self._stream.load_state_dict(state["stream"])

    def _rollout(self, reward: RewardModel | None) -> list[Trajectory]:
        model, buffer, threads = self.model, self.model.rollout_buffer, torch.get_num_threads()
        self._callback = self._callback or start_learning(model)
        pieces: list[Trajectory] = []
        compute_advantages = buffer.compute_returns_and_advantage

        def pay_then_compute(*args: Any, **kwargs: Any) -> None:
            pieces[:] = self._recorder.take()
            if reward is not None:
                with torch_threads(threads):
                    pieces[:] = self._payer.pay(reward, pieces)
                # Added, not assigned: the time-limit bootstrap is already in there.
                buffer.rewards += paid_by_step(pieces, model.n_envs)
            compute_advantages(*args, **kwargs)

        # Intercepting the instance works for every buffer class, and leaves a stock model behind.
        vars(buffer)["compute_returns_and_advantage"] = pay_then_compute
        try:
            # Acting is too little work to share, and torch's idle threads would spin against ALE's.
            with torch_threads(1):
                model.collect_rollouts(self._env, self._callback, buffer, model.n_steps)
        finally:
            del vars(buffer)["compute_returns_and_advantage"]
        return pieces
