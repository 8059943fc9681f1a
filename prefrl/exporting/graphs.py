"""Writes an agent or a reward model as ONNX."""

import logging
import warnings
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import Tensor, nn

from prefrl.agents.sb3 import internals
from prefrl.core import from_columns
from prefrl.errors import UsageError, missing_extra
from prefrl.exporting.stock import stock_model
from prefrl.formats.signature import column_spaces
from prefrl.formats.storage import replacing
from prefrl.rewards.ensemble import Ensemble


class _Graph(nn.Module):
    """Calls `compute` with the inputs by name. `held` has the weights."""

    def __init__(self, held: nn.Module, names: list[str], compute: Callable[[dict[str, Tensor]], Tensor]) -> None:
        super().__init__()
        self.held, self._names, self._compute = held, names, compute

    def forward(self, inputs: list[Tensor]) -> Tensor:
        return self._compute(dict(zip(self._names, inputs, strict=True)))


def write_agent(run_dir: Path, path: Path) -> None:
    """The graph gives the likeliest actions, in the task's own units."""
    model, signature = stock_model(run_dir)
    policy: Any = model.policy
    space = signature.action_space
    if hasattr(policy, "lstm_actor") or hasattr(getattr(policy, "action_dist", None), "apply_masking"):
        raise UsageError("A policy with a state or with action masks has no ONNX form here. Export it as a zip.")

    def act(inputs: dict[str, Tensor]) -> Tensor:
        actions = _likeliest(policy, from_columns(inputs))
        if not isinstance(space, spaces.Box):
            return actions.long()
        low, high = (torch.tensor(x, dtype=torch.float32) for x in (space.low, space.high))
        actions = actions.reshape(-1, *space.shape)
        actions = low + (actions + 1) / 2 * (high - low) if policy.squash_output else actions.clamp(low, high)
        return actions if space.dtype.kind == "f" else actions.round().long()

    _write(_traced(policy, _examples(column_spaces(model.observation_space)), act, "action"), path)


def write_reward(reward: Ensemble, path: Path) -> None:
    """`terminated` may be left out when the graph is run, as it may when the model is called."""
    module, signature = reward.module(), reward.signature
    seen = column_spaces(signature.observation_space)
    examples = _examples({**seen, "action": signature.action_space, **{f"next_{k}": x for k, x in seen.items()}})
    examples |= {"terminated": torch.zeros(2, dtype=torch.bool)} if reward.knows_endings else {}

    def score(inputs: dict[str, Tensor]) -> Tensor:
        obs, next_obs = (from_columns({key: inputs[time + key] for key in seen}) for time in ("", "next_"))
        return module(obs, inputs["action"], next_obs, inputs.get("terminated"))

    graph = _traced(module, examples, score, "reward")
    if reward.knows_endings:
        from onnx import numpy_helper

        graph.graph.input[-1].type.tensor_type.shape.dim[0].dim_param = "steps_or_1"
        graph.graph.initializer.append(numpy_helper.from_array(np.zeros(1, bool), "terminated"))
    _write(graph, path)


def _likeliest(policy: Any, obs: Any) -> Tensor:
    """torch's distributions check their values, which a graph cannot do."""
    if hasattr(policy, "actor") and hasattr(policy.actor, "log_std"):
        return policy.actor.get_action_dist_params(obs)[0].tanh()
    if not isinstance(policy, ActorCriticPolicy):
        return internals.likeliest_actions(policy, obs)
    features: Any = policy.extract_features(obs)
    outputs = policy.action_net(
        policy.mlp_extractor.forward_actor(features[0] if type(features) is tuple else features)
    )
    match space := policy.action_space:
        case spaces.Discrete():
            return outputs.argmax(1)
        case spaces.MultiDiscrete():
            return torch.stack([own.argmax(1) for own in outputs.split(space.nvec.tolist(), 1)], 1)
        case spaces.MultiBinary():
            return outputs > 0
    return outputs.tanh() if policy.squash_output else outputs


def _examples(columns: Mapping[str, Space]) -> dict[str, Tensor]:
    """Bytes stay bytes, other whole numbers are int64, and the rest float32."""

    def kind(space: Any) -> torch.dtype:
        return torch.uint8 if space.dtype == np.uint8 else torch.float32 if space.dtype.kind == "f" else torch.int64

    return {name: torch.zeros(2, *space.shape or (), dtype=kind(space)) for name, space in columns.items()}


def _traced(held: nn.Module, examples: dict[str, Tensor], compute: Callable[..., Tensor], output: str) -> Any:
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise missing_extra("An ONNX file", "onnx")
    graph, steps = _Graph(held, list(examples), compute).eval(), torch.export.Dim("steps")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            program: Any = torch.onnx.export(
                graph,
                (list(examples.values()),),
                input_names=list(examples),
                output_names=[output],
                dynamic_shapes=([{0: steps}] * len(examples),),
                dynamo=True,
                optimize=False,  # It takes small constants for zeros.
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise UsageError(f"torch cannot trace this network: {str(error.__cause__ or error)[:300]}") from error
    return program.model_proto


def _write(graph: Any, path: Path) -> None:
    for node in graph.graph.node:  # These name files of this machine.
        del node.metadata_props[:]
    with replacing(path) as partial:
        partial.write_bytes(graph.SerializeToString())
