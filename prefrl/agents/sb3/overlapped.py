"""An on-policy agent that plays its next rollout while it learns from the last."""

import copy
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy, MultiInputActorCriticPolicy
from stable_baselines3.common.utils import obs_as_tensor
from torch import Tensor

from prefrl.agents.recorder import Recorder
from prefrl.agents.sb3 import internals
from prefrl.agents.sb3.models import updating
from prefrl.agents.sb3.on_policy import OnPolicyAgent
from prefrl.agents.sb3.policies import ImagePolicy, PlayingPolicy
from prefrl.compute.encoders import Pixels, place
from prefrl.compute.hardware import Hardware, torch_threads
from prefrl.core import RewardModel, Trajectory
from prefrl.envs.watch import Scoreboard
from prefrl.formats.state import capture, restore

_COLUMNS = ("observations", "actions", "rewards", "episode_starts", "values", "log_probs")
_MAX_WEIGHT = 2.0
"""The largest importance weight of a step whose action the newest policy likes more than the player did."""


def can_overlap(model: BaseAlgorithm) -> bool:
    return (
        type(model.policy) in (ActorCriticPolicy, MultiInputActorCriticPolicy, ImagePolicy)
        and bool(model.policy.share_features_extractor)
        and isinstance(model.action_space, spaces.Discrete)
    )


class OverlappedAgent(OnPolicyAgent):
    """A copy of the policy plays, one update behind, as in Cleanba (Huang et al. 2023).

    The lag is the same whatever the timing, and without a thread too, so runs repeat exactly.
    The player writes to `scoreboard`; the one for others to read is `self.scoreboard`.
    """

    def __init__(self, model: OnPolicyAlgorithm, recorder: Recorder, seed: int, scoreboard: Scoreboard) -> None:
        super().__init__(model, recorder, seed)
        model.set_logger(Logger(None, []))
        self._player = copy.copy(model)
        self._rng = np.random.default_rng(seed)
        with torch.random.fork_rng(devices=[]):  # Its weights are replaced before it plays.
            made_for = model.observation_space, model.action_space, model.lr_schedule
            self._player.policy = place(
                PlayingPolicy(*made_for, rng=self._rng, **model.policy_kwargs), Hardware(model.device)
            )
        self._player.rollout_buffer = copy.copy(model.rollout_buffer)
        self.scoreboard, self._players_scoreboard = Scoreboard(model.n_envs), scoreboard
        threads = torch.get_num_threads()
        self._thread = ThreadPoolExecutor(1, "player", torch.set_num_threads, (1,)) if threads > 1 else None
        self._own_threads = max(1, threads // 2)
        self._ahead: Future[dict[str, Any]] | None = None
        self._later: Future[dict[str, Any]] | None = None
        self._sharing = ExitStack()

    def train(self, reward: RewardModel, steps: int, done: int, total: int) -> list[Trajectory]:
        """Leaves the player a further rollout to play during the reward's fit, whose weights are already known."""
        self._share_threads()
        played = super().train(reward, steps, done, total)
        if done + steps < total:
            self._later = self._start()
        return played

    def close(self) -> None:
        self._sharing.close()
        if self._thread:
            self._thread.shutdown()

    def state_dict(self) -> dict[str, Any]:
        ahead, later = (x.result() if x else None for x in (self._ahead, self._later))
        own = {"ahead": ahead, "later": later, "scoreboard": capture(self.scoreboard), "rng": capture(self._rng)}
        return {**super().state_dict(), **own}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        restore(self.scoreboard, state["scoreboard"])
        restore(self._rng, state["rng"])
        self._ahead, self._later = (_finished(x) if x else None for x in (state["ahead"], state["later"]))
        if self._later:
            self._share_threads()

    def _share_threads(self) -> None:
        """Keeps torch to half of the threads from the first update on. The long first fit still has them all."""
        if torch.get_num_threads() != self._own_threads:
            self._sharing.enter_context(torch_threads(self._own_threads))

    def _rollout(self) -> dict[str, Any]:
        rollout = (self._ahead or self._start()).result()
        self._ahead, self._later = self._later or self._start(), None
        buffer = self.model.rollout_buffer
        buffer.reset()
        vars(buffer).update(rollout["columns"], pos=buffer.buffer_size, full=True)
        self.model.num_timesteps += self.rollout_steps
        self.scoreboard.take_over([rollout["scores"]])
        return rollout

    @torch.no_grad()
    def _add_rewards(self, rewards: np.ndarray, rollout: Mapping[str, Any]) -> None:
        """Estimates advantages with the newest weights, as in decoupled PPO (Hilton et al. 2022).

        Clipping around the player's would leave each update only what the last had not used up.
        """
        model, buffer = self.model, self.model.rollout_buffer
        buffer.rewards += rewards  # The time-limit bootstrap is already in there.
        seen = buffer.observations
        flat = {k: _flat(x) for k, x in seen.items()} if isinstance(seen, dict) else _flat(seen)
        with updating(model.policy):
            actions = torch.as_tensor(buffer.actions.ravel(), device=model.device)
            values, log_probs, _ = model.policy.evaluate_actions(obs_as_tensor(flat, model.device), actions)
            last_values = model.policy.predict_values(obs_as_tensor(rollout["seen"], model.device))
        played = buffer.log_probs
        buffer.values, buffer.log_probs = (x.numpy(force=True).reshape(played.shape) for x in (values, log_probs))
        buffer.compute_returns_and_advantage(last_values, rollout["dones"])
        buffer.advantages *= np.minimum(np.exp(buffer.log_probs - played), _MAX_WEIGHT)

    def _start(self) -> Future[dict[str, Any]]:
        weights = {name: weight.clone() for name, weight in self.model.policy.state_dict().items()}
        return self._thread.submit(self._play_with, weights) if self._thread else _finished(self._play_with(weights))

    def _play_with(self, weights: Mapping[str, Tensor]) -> dict[str, Any]:
        self._player.policy.load_state_dict(weights)
        for part in self._player.policy.modules():
            if isinstance(part, Pixels):
                part.hold_weights()
        return self._play()

    def _play(self) -> dict[str, Any]:
        rollout = super()._play()
        # The next rollout begins with new arrays, so these need no copy.
        columns = {name: getattr(self._player.rollout_buffer, name) for name in _COLUMNS}
        return {
            **rollout,
            "columns": columns,
            "seen": internals.last_observations(self._player),
            "dones": internals.episode_starts(self._player),
            "scores": self._players_scoreboard.hand_over(),
        }


def _flat(column: np.ndarray) -> np.ndarray:
    return column.reshape(-1, *column.shape[2:])


def _finished(rollout: dict[str, Any]) -> Future[dict[str, Any]]:
    future: Future[dict[str, Any]] = Future()
    future.set_result(rollout)
    return future
