"""The only file that calls stable-baselines3's private names, and so the first to check after an upgrade."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from prefrl.formats.state import capture, restore

_COUNTERS = ("num_timesteps", "_n_updates", "_n_calls", "_current_progress_remaining", "exploration_rate")
DEFER_SETUP = "_init_setup_model"
"""The constructor's argument that, when false, leaves the networks to `set_up`."""


class Persistent(OffPolicyAlgorithm):
    """Explores by `explore` while it trains, with the generator of its action space. `predict` stays as it is."""

    persistence: float
    noise: np.ndarray = np.empty(0)
    """What each environment keeps of its last exploration."""
    least_noise = 0.0

    @property
    def explores_itself(self) -> bool:
        """Whether `explore` is used, which holds unless the model has action noise or gSDE."""
        return not (self.action_noise or self.use_sde)

    @abstractmethod
    def explore(self, observations: Any, untrained: bool) -> np.ndarray:
        """Returns the actions of the next step, as the replay holds them."""

    def prepare(self) -> None:
        """Is called once the policy and the replay buffer have been built, also by `load`."""

    def _setup_model(self) -> None:
        super()._setup_model()
        self.prepare()

    def _sample_action(self, learning_starts: int, action_noise: Any = None, n_envs: int = 1) -> Any:
        if not self.explores_itself:
            return super()._sample_action(learning_starts, action_noise, n_envs)
        with torch.inference_mode():
            actions = self.explore(
                self.policy.obs_to_tensor(last_observations(self))[0], self.num_timesteps < learning_starts
            )
        return self.policy.unscale_action(actions) if self.policy.squash_output else actions, actions


def set_up(model: BaseAlgorithm) -> None:
    model._setup_model()


def start_learning(model: BaseAlgorithm) -> None:
    """Lets a model count its steps from 0, and be updated without `learn()`."""
    model.num_timesteps = 0
    _silence(model)


def start_playing(model: BaseAlgorithm) -> BaseCallback:
    """Does what `learn()` does before its loop, which includes resetting the environments. The schedules stay."""
    _silence(model)
    schedule, model._last_obs = schedule_state(model), None
    callback = model._setup_learn(0)[1]
    vars(model).update(schedule)
    return callback


def _silence(model: BaseAlgorithm) -> None:
    if not (model._custom_logger and hasattr(model, "_logger")):
        model.set_logger(Logger(None, []))  # The default one leaves a folder in /tmp.


def schedule_state(model: BaseAlgorithm) -> dict[str, Any]:
    """Returns the numbers that tell a copy of the model how far the run has come."""
    names = ("num_timesteps", "_total_timesteps", "exploration_rate", "n_steps")
    return {name: getattr(model, name) for name in names if name in vars(model)}


def catch_up(model: OffPolicyAlgorithm, steps: int) -> None:
    """Does what playing up to `steps` does to a model's schedules and target networks, if a copy has played for it."""
    while model.num_timesteps < steps:
        model.num_timesteps += model.n_envs
        model._update_current_progress_remaining(model.num_timesteps, model._total_timesteps)
        model._on_step()


@contextmanager
def on_environment(model: BaseAlgorithm, env: VecEnv) -> Iterator[None]:
    """Puts a model on `env`, and afterwards back on its own environment with its own logger."""
    previous_env, had_custom_logger = model.env, model._custom_logger
    model.env, model._last_obs = env, None
    try:
        yield
    finally:
        model.env, model._last_obs, model._custom_logger = previous_env, None, had_custom_logger


def last_observations(model: BaseAlgorithm) -> Any:
    return model._last_obs


def episode_starts(model: BaseAlgorithm) -> Any:
    return model._last_episode_starts


def continue_from(model: BaseAlgorithm, observations: Any, starts: Any = None) -> None:
    model._last_obs = observations
    if starts is not None:
        model._last_episode_starts = starts


def memory_of(model: BaseAlgorithm) -> Any:
    """Returns the states of a recurrent model's LSTMs, or None."""
    return getattr(model, "_last_lstm_states", None)


def restore_memory(model: Any, memory: Any) -> None:
    model._last_lstm_states = type(memory_of(model))(*(tuple(x.to(model.device) for x in lstm) for lstm in memory))


def move(model: BaseAlgorithm, device: torch.device) -> None:
    """Makes a model act on another device. Its policy is left to the caller."""
    model.device = device
    if memory := memory_of(model):
        restore_memory(model, memory)


def set_progress(model: BaseAlgorithm, done: int, total: int) -> None:
    """Tells the schedules of an on-policy model how far the run has come."""
    model._update_current_progress_remaining(done, total)


def set_total_steps(model: BaseAlgorithm, total: Any) -> None:
    """Tells an off-policy model, whose schedules move at each step, how long the run is."""
    model._total_timesteps = total


def begin_updates(model: BaseAlgorithm, optimizers: list[torch.optim.Optimizer], count: int) -> int:
    """Sets the learning rates from the schedule, counts the updates that follow, and returns how many came before."""
    model._update_learning_rate(optimizers)
    model._n_updates += count
    return model._n_updates - count


def with_new_encoder(policy: Any, settings: dict[str, Any]) -> dict[str, Any]:
    """Returns the settings of one of the policy's networks, with an encoder of its own."""
    return policy._update_features_extractor(settings)


def likeliest_actions(policy: Any, observations: Any) -> torch.Tensor:
    """Returns the likeliest actions with their gradient. Unlike `predict`, it leaves squashed ones between -1 and 1."""
    return policy._predict(observations, True)


def model_state(model: BaseAlgorithm) -> dict[str, Any]:
    """Returns all that the model needs to go on, as plain arrays and numbers."""
    modules, tensors = model._get_torch_save_params()
    return {
        "modules": {name: capture(attrgetter(name)(model)) for name in modules},
        "tensors": {name: attrgetter(name)(model) for name in tensors},
        "counters": {name: getattr(model, name) for name in _COUNTERS if name in vars(model)},
    }


def load_model_state(model: BaseAlgorithm, state: Mapping[str, Any]) -> None:
    for name, module_state in state["modules"].items():
        restore(attrgetter(name)(model), module_state)
    for name, tensor in state["tensors"].items():
        attrgetter(name)(model).data.copy_(tensor)
    vars(model).update(state["counters"])
