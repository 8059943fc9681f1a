"""stable-baselines3 models to and from `agent.safetensors`. Their own zip files need pickle."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.type_aliases import TrainFreq

from prefrl.encoders import place
from prefrl.errors import UsageError
from prefrl.hardware import Hardware
from prefrl.signature import Signature
from prefrl.storage import load_weights, save_weights
from prefrl.targets import locate, path_of, plain

AGENT_FILE = "agent.safetensors"
_VERSION = 1
_NOT_SAVED = {"policy", "env", "device", "seed", "verbose", "tensorboard_log", "_init_setup_model"}


def save_model(model: BaseAlgorithm, signature: Signature, directory: Path) -> None:
    """Saves the policy's weights and the numeric hyperparameters. Schedules keep their first value."""
    settings = {}
    for name in inspect.signature(type(model)).parameters.keys() - _NOT_SAVED:
        value = getattr(model, name, None)
        value = (
            float(value(1.0)) if callable(value) and not isinstance(value, type) and name != "action_noise" else value
        )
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


def load_model(location: str | Path, hardware: Hardware, trained: bool = True) -> tuple[BaseAlgorithm, Signature]:
    """Without `trained`, a model of the same shape with fresh weights."""
    path = Path(location).expanduser()
    path = path if path.is_file() else path / AGENT_FILE
    header, weights = load_weights(path, "agent", _VERSION)
    signature = Signature.from_json(header["signature"])
    model = _subclass(header["algorithm"], BaseAlgorithm)(
        _subclass(header["policy"], torch.nn.Module),
        None,
        policy_kwargs=_decode(header["policy_kwargs"]),
        device=hardware.device,
        _init_setup_model=False,
        **header["settings"],
    )
    own = Signature.from_json(header["spaces"])
    model.observation_space, model.action_space = own.observation_space, own.action_space
    model.n_envs, model.num_timesteps = header["num_envs"], header["steps"]
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model._setup_model()
    if trained:
        model.policy.load_state_dict(weights)
    if header["exploration_rate"] is not None:
        model.exploration_rate = header["exploration_rate"]
    place(model.policy, hardware)
    return model, signature


def _subclass(path: str, base: type) -> Any:
    found = locate(path)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UsageError(f"The saved agent names {path}, which is not a {base.__name__}.")
    return found


def _encode(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _encode(item) for key, item in value.items()}
    return {"_import_": plain(value)} if callable(value) else plain(value)


def _decode(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return value
    return locate(value["_import_"]) if "_import_" in value else {k: _decode(v) for k, v in value.items()}
