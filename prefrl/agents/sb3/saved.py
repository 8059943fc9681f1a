"""Plays a stable-baselines3 model, and stores it as `agent.safetensors`, since its own zip files need pickle."""

from collections.abc import Generator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.type_aliases import TrainFreq

from prefrl.agents.sb3 import internals
from prefrl.agents.sb3.models import masks_for, with_memory
from prefrl.compute.encoders import place
from prefrl.compute.hardware import Hardware
from prefrl.compute.randomness import GlobalStream
from prefrl.errors import UsageError
from prefrl.formats.signature import Signature
from prefrl.formats.state import capture, restore
from prefrl.formats.storage import AGENT_FILE, save_weights
from prefrl.play.recorder import Recorder
from prefrl.targets import locate, parameters, path_of, plain

_VERSION = 1
_NOT_SAVED = {"policy", "env", "device", "seed", "verbose", "tensorboard_log", internals.DEFER_SETUP}


@dataclass(frozen=True)
class Sb3Policy:
    model: BaseAlgorithm

    def play(self, recorder: Recorder, seed: int, deterministic: bool) -> Generator[None, None, None]:
        model, seen = self.model, with_memory(recorder, self.model.observation_space)
        exploration = capture(model.action_space.np_random)  # DQN draws its random actions from there.
        restore(model.action_space.np_random, capture(np.random.default_rng(seed)))
        policy: Any = model.policy
        sde = vars(getattr(policy, "actor", policy).action_dist) if model.use_sde and not deterministic else {}
        training_noise = dict(sde)
        try:
            with GlobalStream(seed, model.device).active():
                observations: Any = seen.reset()
                state, starts, masks = None, np.ones(recorder.num_envs, bool), masks_for(model, recorder)
                while True:
                    yield
                    if sde and starts.any():  # `predict` would keep one draw of gSDE's noise for all episodes.
                        policy.reset_noise(recorder.num_envs)
                    actions, state = model.predict(observations, state, starts, deterministic, **masks())
                    observations, _, starts, _ = seen.step(actions)
        finally:
            restore(model.action_space.np_random, exploration)
            sde.update(training_noise)

    def save(self, signature: Signature, directory: Path) -> None:
        """Saves the policy's weights and the numeric hyperparameters. Schedules keep their first value."""
        model, settings = self.model, {}
        for name in parameters(type(model)).keys() - _NOT_SAVED:
            value = getattr(model, name, None)
            if callable(value) and not isinstance(value, type) and name != "action_noise":
                value = float(value(1.0))
            value = value.item() if isinstance(value, np.generic) else value
            value = value.frequency if isinstance(value, TrainFreq) else value
            if isinstance(value, bool | int | float | str):
                settings[name] = value
        header = {
            "signature": signature.to_json(),
            "spaces": Signature(model.observation_space, model.action_space).to_json(),
            "algorithm": path_of(type(model)),
            "policy": path_of(model.policy_class),
            "policy_kwargs": _encode(model.policy_kwargs),
            "settings": dict(sorted(settings.items())),
            "num_envs": model.n_envs,
            "steps": model.num_timesteps,
            "exploration_rate": getattr(model, "exploration_rate", None),
        }
        save_weights(directory / AGENT_FILE, "agent", _VERSION, header, model.policy.state_dict())


def restore_policy(
    header: Mapping[str, Any], weights: Mapping[str, torch.Tensor] | None, hardware: Hardware, model: Any
) -> Sb3Policy:
    """Rebuilds a saved model, or loads it into `model`. Without `weights` it is untrained."""
    model = _untrained(header, hardware) if model is None else model
    if weights is not None:
        model.policy.load_state_dict(weights)
    elif hasattr(model, "exploration_rate"):
        model.exploration_rate = 1.0
    if model.use_sde:  # Its noise was drawn with the untrained deviations, and before the policy moved to its device.
        with GlobalStream(0, model.device).active():
            model.policy.reset_noise()
    return Sb3Policy(model)


def _untrained(header: Mapping[str, Any], hardware: Hardware) -> BaseAlgorithm:
    model = _subclass(header["algorithm"], BaseAlgorithm)(
        _subclass(header["policy"], torch.nn.Module),
        None,
        policy_kwargs=_decode(header["policy_kwargs"]),
        device=hardware.device,
        **{internals.DEFER_SETUP: False, **header["settings"]},
    )
    seen = Signature.from_json(header["spaces"])
    model.observation_space, model.action_space = seen.observation_space, seen.action_space
    model.n_envs, model.num_timesteps = header["num_envs"], header["steps"]
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        internals.set_up(model)
    if header["exploration_rate"] is not None:
        model.exploration_rate = header["exploration_rate"]
    place(model.policy, hardware)
    return model


def _subclass(path: str, base: type) -> Any:
    found = locate(path)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UsageError(f"The saved agent names {path}, which is not a {base.__name__}.")
    return found


def _encode(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _encode(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_encode(item) for item in value]
    return {"_import_": plain(value)} if callable(value) else plain(value)


def _decode(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return [_decode(item) for item in value] if isinstance(value, list) else value
    return locate(value["_import_"]) if "_import_" in value else {k: _decode(v) for k, v in value.items()}
