"""Builds reward networks from their settings, and ensembles from `reward.safetensors`."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from prefrl.compute.hardware import CPU, Hardware
from prefrl.config.parts import FrozenSettings
from prefrl.errors import UsageError
from prefrl.formats.signature import Signature, is_text
from prefrl.formats.storage import load_weights
from prefrl.rewards.ensemble import FORMAT_VERSION, REWARD_FILE, Ensemble
from prefrl.rewards.features import Features
from prefrl.targets import instantiate


def make_network(config: Mapping[str, Any], signature: Signature, context: int) -> nn.Module:
    network = instantiate(
        config,
        "reward.network",
        observation_space=signature.observation_space,
        action_space=signature.action_space,
        context=context,
    )
    if not isinstance(network, nn.Module):
        raise UsageError(f"reward.network must be a torch module, not {type(network).__name__}.")
    return network


def load_ensemble(location: str | Path, network: nn.Module | None = None, hardware: Hardware = CPU) -> Ensemble:
    path = Path(location).expanduser()
    path = path if path.is_file() else path / REWARD_FILE
    header, state = load_weights(path, ["reward"], FORMAT_VERSION)
    if network is None and header["network"] is None:
        raise UsageError(
            f"{path} holds the weights of a module that was built in Python. Build one like it, and call "
            "load_reward(run_dir, network=module)."
        )
    signature, settings = Signature.from_json(header["signature"]), header["settings"]
    features = Features(**header["features"]) if "features" in header else None
    if features:
        features.require_unchanged(signature)
    read = features.widened(signature) if features else signature
    with torch.random.fork_rng(devices=[]):  # Loading leaves the caller's random stream alone.
        networks = [
            make_network(header["network"], read, settings["context"]) if network is None else copy.deepcopy(network)
            for _ in state["moments"]
        ]
    ensemble = Ensemble(networks, signature, hardware, network_config=header["network"], features=features, **settings)
    try:
        ensemble.load_state_dict(state)
    except RuntimeError as error:
        raise UsageError(f"The weights in {path} do not fit this network: {error}") from None
    return ensemble


def frozen(settings: FrozenSettings, signature: Signature, hardware: Hardware) -> Ensemble:
    """Loads a saved model for a task with this signature, as `reward=frozen` does."""
    if (path := settings.path) is None:
        raise UsageError("reward=frozen needs a model, as in reward.path=RUN_DIR.")
    ensemble = load_ensemble(path, hardware=hardware)
    signature.require(ensemble.signature, f"The reward model in {path}")
    ensemble.centre = not is_text(signature)
    return ensemble
