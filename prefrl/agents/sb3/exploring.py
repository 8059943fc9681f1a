"""Exploratory play, which the teacher sees and the agent does not train on."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from prefrl.agents.recorder import Recorder
from prefrl.agents.sb3.models import masks_for, resume_play, with_memory
from prefrl.compute.hardware import torch_threads
from prefrl.compute.randomness import GlobalStream
from prefrl.core import Agent, RewardModel, Trajectory
from prefrl.envs.actions import random_action
from prefrl.formats.state import Stateful

_SWITCH = 0.1
"""The chance at each step of changing between the policy and random actions."""


class Exploring(Stateful):
    """Follows each turn of `agent` with play on one further environment, so that this is `share` of all."""

    _STATE = ("_agent", "_stream", "_rng", "_random", "_owed")

    def __init__(self, agent: Agent, model: BaseAlgorithm, recorder: Recorder, share: float, seed: int) -> None:
        self._agent, self._model, self._recorder = agent, model, recorder
        self._ratio = share / (1 - share)
        self._env = with_memory(recorder, model.observation_space)
        self._actions = copy.deepcopy(self._env.action_space)
        self._actions.seed(seed)
        self._rng = self._actions.np_random
        self._stream = GlobalStream(seed, model.device)
        self._observations, self._starts, self._state = self._env.reset(), np.ones(1, bool), None
        self._random = True
        self._owed = 0.0

    def collect(self, steps: int) -> list[Trajectory]:
        return self._after(self._agent.collect(steps))

    def train(self, reward: RewardModel, steps: int, done: int, total: int) -> list[Trajectory]:
        return self._after(self._agent.train(reward, steps, done, total))

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "recorder": self._recorder.state_dict(), "seen": self._observations}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._observations, _ = resume_play(self._env, self._recorder, state["recorder"], state["seen"])

    def _after(self, played: list[Trajectory]) -> list[Trajectory]:
        steps, self._owed = divmod(self._owed + self._ratio * sum(map(len, played)), 1)
        masks = masks_for(self._model, self._recorder)
        with self._stream.active(), torch_threads(1):
            for _ in range(int(steps)):
                self._random ^= np.random.random() < _SWITCH
                actions, self._state = self._model.predict(self._observations, self._state, self._starts, **masks())  # type: ignore[arg-type, assignment]
                if self._random:
                    actions = np.array([random_action(self._actions, self._recorder.action_masks()[0])])
                self._observations, _, self._starts, _ = self._env.step(actions)
        return played + self._recorder.take() if steps else played
