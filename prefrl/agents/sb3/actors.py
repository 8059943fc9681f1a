"""Models of stable-baselines3 as actors.

Each plays through its own `collect_rollouts`, so an algorithm that overrides that, as the recurrent and the masked PPO
do, needs no code here.
"""

import copy
import io
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.noise import ActionNoise, NormalActionNoise, VectorizedActionNoise
from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit
from stable_baselines3.td3.policies import TD3Policy

from prefrl.agents.sb3 import internals
from prefrl.agents.sb3.models import masks_for, resume_play, with_memory
from prefrl.agents.sb3.policies import PlayingPolicy, can_play_alone
from prefrl.compute.encoders import Pixels, place
from prefrl.compute.hardware import Hardware
from prefrl.core import Columns, to_columns
from prefrl.envs.actions import random_action
from prefrl.formats.state import Stateful, capture, restore
from prefrl.play.recorder import Recorder

_DETERMINISTIC_NOISE = 0.1
"""A deterministic policy that was given no action noise gets this share of the actions' reach, as in TD3's paper."""
_SWITCH = 0.1
"""The chance at each step that exploratory play changes between the policy and random actions."""


class Sb3Actor:
    """`guide` is a policy that plays in place of the model's own, and `least_noise` a floor under its exploration."""

    def __init__(self, model: BaseAlgorithm, recorder: Recorder, seed: int) -> None:
        self.model: Any = model
        self.recorder, self.has_generator = recorder, False
        self.guide: Any = None
        self.least_noise = 0.0
        self._env = model.env or with_memory(recorder, model.observation_space)
        self._callback: Any = None
        model.env = self._env
        model.action_space.seed(seed)

    def play(self, steps: int) -> Columns:
        self._callback = self._callback or internals.start_playing(self.model)
        policy, self.model.policy = self.model.policy, self.guide or self.model.policy
        try:
            return self._collect(steps)
        finally:
            self.model.policy = policy

    def _collect(self, steps: int) -> Columns:
        raise NotImplementedError

    def copier(self) -> Callable[[Recorder, Hardware, int], Any]:
        self.model.save(saved := io.BytesIO())
        return partial(_copy_of, type(self), type(self.model), saved.getvalue(), can_play_alone(self.model))

    def weights(self) -> dict[str, Any]:
        tensors = (self.guide or self.model.policy).state_dict()
        arrays = {name: tensor.numpy(force=True).copy("K") for name, tensor in tensors.items()}
        return {"policy": arrays, "schedule": internals.schedule_state(self.model), "least_noise": self.least_noise}

    def load_weights(self, weights: Mapping[str, Any]) -> None:
        self.model.policy.load_state_dict({name: torch.tensor(array) for name, array in weights["policy"].items()})
        vars(self.model).update(weights["schedule"])
        self.least_noise = weights["least_noise"]
        for part in self.model.policy.modules():
            if isinstance(part, Pixels):
                part.hold_weights()

    def state_dict(self) -> dict[str, Any]:
        return {
            "recorder": self.recorder.state_dict(),
            "seen": internals.last_observations(self.model),
            "starts": internals.episode_starts(self.model),
            "memory": internals.memory_of(self.model),
            "noise": getattr(self.model, "noise", None),
            "random": capture(self.model.action_space.np_random),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._callback = internals.start_playing(self.model)
        seen, continued = resume_play(self._env, self.recorder, state["recorder"], state["seen"])
        internals.continue_from(self.model, seen, state["starts"] if continued else None)
        if state["memory"]:
            internals.restore_memory(self.model, state["memory"])
        restore(self.model.action_space.np_random, state["random"])
        if isinstance(self.model, internals.Persistent) and state["noise"] is not None:
            self.model.noise = state["noise"]


def _copy_of(
    actor: type[Sb3Actor],
    algorithm: type[BaseAlgorithm],
    saved: bytes,
    alone: bool,
    recorder: Recorder,
    hardware: Hardware,
    seed: int,
) -> Sb3Actor:
    """Loads a model that only acts, and so needs no room for a replay."""
    changes: dict[str, Any] = {"n_envs": recorder.num_envs, "seed": None}
    changes |= {"buffer_size": 1, "replay_buffer_class": None, "replay_buffer_kwargs": {}}
    changes |= {"policy_class": PlayingPolicy} if alone else {}
    model = algorithm.load(io.BytesIO(saved), device="cpu", **changes)
    internals.move(model, hardware.device)
    place(model.policy, hardware)
    return actor(model, recorder, seed)


class OnPolicyActor(Sb3Actor):
    """Its notes are the arrays of its rollout buffer, which know of no reward but the bootstrap at a time limit."""

    def __init__(self, model: BaseAlgorithm, recorder: Recorder, seed: int) -> None:
        super().__init__(model, recorder, seed)
        self.has_generator = isinstance(model.policy, PlayingPolicy)

    def _collect(self, steps: int) -> Columns:
        model, buffer = self.model, self.model.rollout_buffer
        model.collect_rollouts(self._env, self._callback, buffer, steps)
        # The next rollout begins with new arrays, so these need no copy.
        arrays = {name: x for name, x in vars(buffer).items() if isinstance(x, np.ndarray) and x.ndim > 1}
        arrays.pop("observations", None)
        notes = {k: x.swapaxes(0, env_axis(k)) for k, x in (arrays | to_columns(buffer.observations)).items()}
        notes |= {f"last_{key}": column for key, column in to_columns(internals.last_observations(model)).items()}
        return notes | {"last_dones": internals.episode_starts(model)}


def env_axis(name: str) -> int:
    """Returns the axis of the environments in this array of a rollout buffer. An LSTM's layers come before it."""
    return 2 if name.startswith(("hidden_states", "cell_states")) else 1


class OffPolicyActor(Sb3Actor):
    """Its notes are the `actions` as stable-baselines3 stores them, and the `next_masks` if it obeys any."""

    def __init__(self, model: BaseAlgorithm, recorder: Recorder, seed: int) -> None:
        super().__init__(model, recorder, seed)
        self.has_generator = isinstance(model, internals.Persistent) and model.explores_itself

    def _collect(self, steps: int) -> Columns:
        model, noise = self.model, self.model.action_noise
        if self.has_generator:
            model.least_noise = self.least_noise
        elif noise is None:
            noise = self._default_noise()
        notebook = _Notebook(self.recorder, self.recorder.has_masks and isinstance(model, internals.Persistent))
        frequency = TrainFreq(steps, TrainFrequencyUnit.STEP)
        model.collect_rollouts(self._env, self._callback, frequency, notebook, noise, model.learning_starts)
        return {name: np.stack(rows, axis=1) for name, rows in notebook.rows.items()}

    def _default_noise(self) -> ActionNoise | None:
        model, space = self.model, self.model.action_space
        deviation = max(self.least_noise, _DETERMINISTIC_NOISE * isinstance(model.policy, TD3Policy))
        if not (deviation and isinstance(space, spaces.Box)):
            return None
        noise = NormalActionNoise(np.zeros(space.shape), np.full(space.shape, deviation))
        return VectorizedActionNoise(noise, model.n_envs) if model.n_envs > 1 else noise


class _Notebook:
    """Takes the place of the replay buffer during play, and keeps only what the recorder does not know."""

    def __init__(self, recorder: Recorder, masks: bool) -> None:
        self._recorder, self._masks = recorder, recorder.action_masks() if masks else None
        self.rows: dict[str, list[np.ndarray]] = defaultdict(list)

    def add(self, obs: Any, next_obs: Any, actions: np.ndarray, rewards: Any, dones: np.ndarray, infos: Any) -> None:
        self.rows["actions"].append(np.array(actions, self._recorder.action_space.dtype).reshape(len(dones), -1))
        if (before := self._masks) is not None:
            self._masks = self._recorder.action_masks()
            # The masks after an episode's last step are not known, so those before it stand in.
            self.rows["next_masks"].append(np.where(dones[:, None], before, self._masks))


class HalfRandomActor(Stateful):
    """Plays one environment, in turns by the policy of `model` and at random."""

    _STATE = ("_rng", "_random")
    has_generator = False

    def __init__(self, model: BaseAlgorithm, recorder: Recorder, seed: int) -> None:
        self._model: Any = model
        self.recorder, self._env = recorder, with_memory(recorder, model.observation_space)
        self._actions = copy.deepcopy(recorder.action_space)
        self._actions.seed(seed)
        self._rng, self._random = self._actions.np_random, True
        self._observations, self._starts, self._memory = self._env.reset(), np.ones(1, bool), None

    def play(self, steps: int) -> Columns:
        masks = masks_for(self._model, self.recorder)
        for _ in range(steps):
            self._random ^= self._rng.random() < _SWITCH
            actions, self._memory = self._model.predict(self._observations, self._memory, self._starts, **masks())
            if self._random:
                actions = np.array([random_action(self._actions, self.recorder.action_masks()[0])])
            self._observations, _, self._starts, _ = self._env.step(actions)
        return {}

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "recorder": self.recorder.state_dict(), "seen": self._observations}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._observations, _ = resume_play(self._env, self.recorder, state["recorder"], state["seen"])
