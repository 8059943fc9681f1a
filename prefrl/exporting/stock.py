"""Turns our agents into models of stock stable-baselines3, and writes them as its zips."""

import inspect
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from torch import nn

from prefrl.agents.saved import load_policy
from prefrl.agents.sb3 import portable
from prefrl.agents.sb3.policies import Stretched
from prefrl.agents.sb3.q_lambda import DuelingNetwork
from prefrl.agents.sb3.zips import EMBEDDED
from prefrl.compute.encoders import Encoder, Pixels, Standardised
from prefrl.compute.hardware import CPU
from prefrl.errors import UsageError
from prefrl.formats.signature import Signature
from prefrl.formats.storage import replacing
from prefrl.text.loading import POLICY_FOLDER


@torch.no_grad()
def stock_model(run_dir: Path) -> tuple[BaseAlgorithm, Signature]:
    """Returns the run's agent with none of our layers but those of `portable`. It takes the same actions."""
    if (run_dir / POLICY_FOLDER).is_dir():
        raise UsageError(f"The agent is a language model, which transformers loads from {run_dir / POLICY_FOLDER}.")
    saved, signature = load_policy(run_dir, CPU)
    if not isinstance(model := saved.model, BaseAlgorithm):
        raise UsageError("Only agents of stable-baselines3 can be exported. prefrl.load_agent returns one of your own.")
    policy: Any = model.policy
    replaced: dict[nn.Module, nn.Module] = {}
    for name, part in list(policy.named_modules(remove_duplicate=False)):
        if isinstance(part, Encoder):
            replaced[part] = replaced.get(part) or _features(part, model.observation_space)
            policy.set_submodule(name, replaced[part])
            own = {"features_extractor_class": portable.Features, "features_extractor_kwargs": _layout(part)}
            model.policy_kwargs = model.policy_kwargs | own
    if isinstance(getattr(policy, "action_net", None), Stretched):
        policy.action_net = policy.action_net.folded()
    if isinstance(getattr(policy, "q_net", None), DuelingNetwork):
        _fold_dueling(model)
    model.policy_class = _stock(model.policy_class)
    return model, signature


def write_zip(run_dir: Path, path: Path) -> str:
    """Returns the name of the algorithm that loads the file."""
    model = stock_model(run_dir)[0]
    model.policy_kwargs = _embedded(model.policy_kwargs)
    with replacing(path) as partial, partial.open("wb") as file:
        model.save(file, exclude=["persistence", "centring", "trace_decay", "action_gap"])
    return _stock(type(model)).__name__


def _stock(ours: type) -> Any:
    return next(kind for kind in ours.__mro__ if not kind.__module__.startswith("prefrl."))


@dataclass(frozen=True)
class _Source:
    """Is pickled as the source of `portable`. Bytecode, which cloudpickle would store, suits one version of Python."""

    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        names = {"__name__": EMBEDDED, "source": inspect.getsource(portable)}
        return eval, (f"exec(source) or {self.name}", names)


def _embedded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _embedded(own) for key, own in value.items()}
    return _Source(value.__name__) if getattr(value, "__module__", None) == portable.__name__ else value


def _layout(encoder: Encoder) -> dict[str, Any]:
    parts: list[dict[str, Any]] = []
    for part in encoder.parts:
        if isinstance(part, Pixels):
            convs = [[x.in_channels, x.out_channels, *x.kernel_size, x.stride[0]] for x in part.convs]
            layer, norm, _ = part.dense
            sizes = [layer.in_features, layer.out_features]
            parts.append({"shape": part.shape, "convs": convs, "dense": sizes, "norm": isinstance(norm, nn.LayerNorm)})
        else:
            parts.append({"size": part.size, "views": 1 + isinstance(part, Standardised)})
    return {"size": encoder.features_dim, "keys": encoder.keys, "parts": parts}


def _features(encoder: Encoder, space: spaces.Space) -> portable.Features:
    features = portable.Features(space, **_layout(encoder))
    parts: Any = zip(encoder.parts, features.parts, strict=True)
    for ours, own in parts:
        if isinstance(ours, Pixels):
            own.load_state_dict(ours.state_dict() | {"convs.0.weight": ours.filters()})
            continue
        own.table[1, -ours.size :] = ours.stretch
        if isinstance(ours, Standardised):
            own.table[:2, : ours.size], own.table[2, ours.size :] = torch.stack([ours.centre, ours.gain]), ours.offset
    return features


def _fold_dueling(model: Any) -> None:
    """The value plus the centred advantages is one linear layer. The normalised layers before it become features."""
    for name in ("q_net", "q_net_target"):
        network = getattr(model.policy, name)
        if not isinstance(features := network.features_extractor, portable.Features):
            raise UsageError("A qlambda agent with a features extractor of your own cannot be exported.")
        *hidden, last = network.q_net
        features.hidden, head = nn.Sequential(*hidden), nn.Linear(last.in_features, last.out_features - 1)
        for own, dueling in zip(head.parameters(), last.parameters(), strict=True):
            own.copy_(dueling[:1] + dueling[1:] - dueling[1:].mean(0))
        network.q_net, network.__class__ = nn.Sequential(head), DuelingNetwork.__base__
    layers = {"hidden": network.net_arch, "activation": network.activation_fn}
    layout = model.policy_kwargs["features_extractor_kwargs"] | layers
    model.policy_kwargs = model.policy_kwargs | {"features_extractor_kwargs": layout, "net_arch": []}
