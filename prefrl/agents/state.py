"""All that a stable-baselines3 model needs to go on, as plain arrays and numbers."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack

from prefrl.agents.recorder import Recorder
from prefrl.state import capture, restore

_COUNTERS = ("num_timesteps", "_n_updates", "_n_calls", "_current_progress_remaining", "exploration_rate")


def model_state(model: BaseAlgorithm) -> dict[str, Any]:
    modules, tensors = model._get_torch_save_params()
    return {
        "modules": {name: capture(attrgetter(name)(model)) for name in modules},
        "tensors": {name: attrgetter(name)(model) for name in tensors},
        "counters": {name: getattr(model, name) for name in _COUNTERS if hasattr(model, name)},
        "random": capture(model.action_space.np_random),
    }


def load_model_state(model: BaseAlgorithm, state: Mapping[str, Any]) -> None:
    for name, own in state["modules"].items():
        restore(attrgetter(name)(model), own)
    for name, tensor in state["tensors"].items():
        attrgetter(name)(model).data.copy_(tensor)
    vars(model).update(state["counters"])
    restore(model.action_space.np_random, state["random"])


def resume_play(env: VecEnv, recorder: Recorder, state: Mapping[str, Any], seen: Any) -> tuple[Any, bool]:
    """The observations to act on, and whether the episodes go on from `seen` rather than start again."""
    if not recorder.resume(state):
        return env.reset(), False
    if isinstance(env, VecFrameStack):
        env.stacked_obs.stacked_obs = seen.copy()
    return seen, True
