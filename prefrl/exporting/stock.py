"""Turns our agents into models of stock stable-baselines3, and writes them as its zips."""

import copy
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
from prefrl.agents.sb3.critics import Critics
from prefrl.agents.sb3.models import takes_masks
from prefrl.agents.sb3.policies import Stretched
from prefrl.agents.sb3.q_lambda import DuelingNetwork
from prefrl.agents.sb3.zips import EMBEDDED
from prefrl.compute.encoders import Encoder, Pixels, Standardised
from prefrl.compute.hardware import CPU
from prefrl.compute.randomness import GlobalStream
from prefrl.envs.task import STATISTICS_FILE
from prefrl.errors import UsageError
from prefrl.formats.signature import Signature, frames_in
from prefrl.formats.storage import load_weights, replacing
from prefrl.runs.directory import CONFIG_FILE, read_settings
from prefrl.runs.evaluation import with_mode_of
from prefrl.text.loading import POLICY_FOLDER

_OUR_SETTINGS = ["persistence", "centring", "categorical", "trace_decay", "action_gap"]


@dataclass(frozen=True)
class StockAgent:
    """A run's agent with none of our layers but those of `portable`. It takes the same actions."""

    model: BaseAlgorithm
    signature: Signature
    deterministic: bool
    """The mode in which the run's figures were measured."""
    statements: dict[str, Any]

    @property
    def algorithm(self) -> str:
        """The name of the class that loads its zip."""
        return _stock(type(self.model)).__name__

    @property
    def obeys_masks(self) -> bool:
        is_maskable = hasattr(getattr(self.model.policy, "action_dist", None), "apply_masking")
        return is_maskable or (takes_masks(self.model) and "masks" in self.signature.native)

    @property
    def has_state(self) -> bool:
        return hasattr(self.model.policy, "lstm_actor")

    @property
    def frames(self) -> int:
        """How many observations it takes at once, as `agent.memory` has set."""
        return frames_in(self.model.observation_space, self.signature.observation_space)

    @property
    def form(self) -> dict[str, Any]:
        """How the task's observations and actions differ from the policy's, as `portable.in_task_terms` takes it."""
        form = task_form(self.signature) | {"masks": self.obeys_masks}
        form["random_share"] = getattr(self.model, "exploration_rate", 0.0)
        return form | ({"observations": ()} if self.frames > 1 else {})


def task_form(signature: Signature) -> dict[str, Any]:
    """Returns the signature's `native`, with the form of the actions also where it is the policy's."""
    space = signature.action_space
    return {"actions": {"shape": space.shape, "dtype": str(space.dtype), "start": 0}, **signature.native}


def statements(signature: Signature, run_dir: Path) -> dict[str, Any]:
    """Returns what every exported file says of the environment that it was made for."""
    stated = {
        "action_repeat": signature.preprocessing.get("action_repeat", 1),
        "preprocessing": signature.preprocessing,
    }
    if (path := run_dir / STATISTICS_FILE).exists():
        stated["running_statistics"] = {name: x.tolist() for name, x in load_weights(path, ["wrappers"], 1)[1].items()}
    return stated


@torch.no_grad()
def stock_agent(run_dir: Path) -> StockAgent:
    if (run_dir / POLICY_FOLDER).is_dir():
        raise UsageError(f"The agent is a language model, which transformers loads from {run_dir / POLICY_FOLDER}.")
    saved, signature = load_policy(run_dir, CPU)
    if not isinstance(model := saved.model, BaseAlgorithm):
        raise UsageError("Only agents of stable-baselines3 can be exported. prefrl.load_agent returns one of your own.")
    if isinstance(getattr(model.policy, "critic", None), Critics):
        _give_stock_critics(model)
    policy: Any = model.policy
    replaced: dict[nn.Module, nn.Module] = {}
    for name, part in list(policy.named_modules(remove_duplicate=False)):
        if isinstance(part, Encoder):
            replaced[part] = replaced.get(part) or _features(part, model.observation_space)
            policy.set_submodule(name, replaced[part])
            extractor = {"features_extractor_class": portable.Features, "features_extractor_kwargs": _layout(part)}
            model.policy_kwargs = model.policy_kwargs | extractor
    if isinstance(getattr(policy, "action_net", None), Stretched):
        policy.action_net = policy.action_net.folded()
    if isinstance(getattr(policy, "q_net", None), DuelingNetwork):
        _fold_dueling(model)
    model.policy_class = _stock(model.policy_class)
    folder = run_dir if run_dir.is_dir() else run_dir.parent
    settings: Any = read_settings(folder) if (folder / CONFIG_FILE).is_file() else None
    deterministic = not settings or bool(with_mode_of(folder, settings.eval).deterministic)
    return StockAgent(model, signature, deterministic, statements(signature, folder))


def write_zip(agent: StockAgent, path: Path) -> None:
    """The loaded model has `deterministic` and the agent's statements as attributes."""
    model, form, space = copy.copy(agent.model), agent.form, agent.signature.action_space
    changes: dict[str, Any] = {"deterministic": agent.deterministic, **agent.statements}
    changes["policy_kwargs"] = _embedded(model.policy_kwargs)
    is_whole = isinstance(space, spaces.Box) and space.dtype.kind != "f"
    if _changes_observations(form) or "actions" in agent.signature.native or agent.obeys_masks or is_whole:
        changes["policy_class"] = _Source("in_task_terms(*arguments)", (model.policy_class, form))
    if hasattr(model, "exploration_rate"):  # DQN's `predict` draws these actions itself, from its `action_space`.
        changes["action_space"] = spaces.Discrete(spaces.flatdim(space), start=form["actions"]["start"])
        changes["exploration_rate"] = 0.0 if agent.deterministic or agent.obeys_masks else form["random_share"]
    if hasattr(model, "replay_buffer_class"):  # `load` chooses it anew, and warns of one that it is given.
        changes |= {"replay_buffer_class": None, "replay_buffer_kwargs": {}}
    vars(model).update(changes)
    with replacing(path) as partial, partial.open("wb") as file:
        model.save(file, exclude=_OUR_SETTINGS)


def _changes_observations(form: dict[str, Any]) -> bool:
    """Returns whether they need more than stock `predict` does, which moves the channels of a picture to the front."""
    return any(x["path"] or (x["dtype"], len(x["shape"])) != ("uint8", 3) for x in form.get("observations", ()))


def _stock(ours: type) -> Any:
    return next(kind for kind in ours.__mro__ if not kind.__module__.startswith("prefrl."))


@dataclass(frozen=True)
class _Source:
    """Is pickled as the source of `portable`, and an expression to evaluate there.

    Bytecode, which cloudpickle would store, suits one version of Python.
    """

    expression: str
    arguments: tuple[Any, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        names = {"__name__": EMBEDDED, "source": inspect.getsource(portable), "arguments": self.arguments}
        return eval, (f"exec(source) or {self.expression}", names)


def _embedded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _embedded(item) for key, item in value.items()}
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
    for ours, copied in parts:
        if isinstance(ours, Pixels):
            copied.load_state_dict(ours.state_dict() | {"convs.0.weight": ours.filters()})
            continue
        copied.table[1, -ours.size :] = ours.stretch
        if isinstance(ours, Standardised):
            copied.table[:2, : ours.size], copied.table[2, ours.size :] = (
                torch.stack([ours.centre, ours.gain]),
                ours.offset,
            )
    return features


def _give_stock_critics(model: Any) -> None:
    """Ours do not fit the stock layers, so the exported agent has untrained ones beside its actor."""
    with GlobalStream(0, CPU.device).active():
        policy = _stock(model.policy_class)(
            model.observation_space, model.action_space, model.lr_schedule, **model.policy_kwargs
        )
    policy.load_state_dict(model.policy.state_dict(), strict=False)
    vars(model).update(policy=policy, actor=policy.actor, critic=policy.critic, critic_target=policy.critic_target)


def _fold_dueling(model: Any) -> None:
    """The value plus the centred advantages is one linear layer. The normalised layers before it become features."""
    for name in ("q_net", "q_net_target"):
        network = getattr(model.policy, name)
        if not isinstance(features := network.features_extractor, portable.Features):
            raise UsageError("A qlambda agent with a features extractor of your own cannot be exported.")
        *hidden, last = network.q_net
        features.hidden, head = nn.Sequential(*hidden), nn.Linear(last.in_features, last.out_features - 1)
        for weight, dueling in zip(head.parameters(), last.parameters(), strict=True):
            weight.copy_(dueling[:1] + dueling[1:] - dueling[1:].mean(0))
        network.q_net, network.__class__ = nn.Sequential(head), DuelingNetwork.__base__
    layers = {"hidden": network.net_arch, "activation": network.activation_fn}
    layout = model.policy_kwargs["features_extractor_kwargs"] | layers
    model.policy_kwargs = model.policy_kwargs | {"features_extractor_kwargs": layout, "net_arch": []}
