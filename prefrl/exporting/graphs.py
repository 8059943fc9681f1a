"""Writes an agent or a reward model as ONNX."""

import copy
import json
import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from prefrl.agents.sb3 import portable
from prefrl.core import OBS, from_columns
from prefrl.errors import UsageError, missing_extra
from prefrl.exporting.stock import StockAgent, statements, task_form
from prefrl.formats.signature import column_spaces
from prefrl.formats.storage import replacing
from prefrl.rewards.ensemble import Ensemble
from prefrl.rewards.features import beside
from prefrl.rewards.relations import relations_of
from prefrl.runs.directory import CONFIG_FILE, read_settings


class _Graph(nn.Module):
    """Calls `compute` with the inputs by name. `held` has the weights."""

    def __init__(self, held: nn.Module, names: list[str], compute: Callable[[dict[str, Tensor]], Tensor]) -> None:
        super().__init__()
        self.held, self._names, self._compute = held, names, compute

    def forward(self, inputs: list[Tensor]) -> Tensor:
        return self._compute(dict(zip(self._names, inputs, strict=True)))


def write_agent(agent: StockAgent, path: Path) -> None:
    """The graph takes the task's observations, and gives its actions in the run's mode."""
    if agent.has_state:
        raise UsageError("A policy with a state has no ONNX form here. Export it as a zip.")
    policy, form = agent.model.policy.eval(), agent.form
    _require_usual_choices(agent)
    examples = _observations(agent.model.observation_space, form)
    if agent.obeys_masks:
        space = policy.action_space
        choices = spaces.flatdim(space) * (2 if isinstance(space, spaces.MultiBinary) else 1)
        examples["action_masks"] = torch.ones(2, choices, dtype=torch.bool)

    def act(inputs: dict[str, Tensor]) -> Tensor:
        obs, masks = _seen(inputs, agent.model.observation_space, form), inputs.get("action_masks")
        actions = portable.choose(policy, obs, not agent.deterministic, masks, form["random_share"])
        return portable.as_played(actions, form["actions"])

    stated = agent.statements | {"deterministic": agent.deterministic}
    _write(_traced(policy, examples, act, "action"), stated, path)


def write_reward(reward: Ensemble, run_dir: Path, path: Path) -> None:
    """The graph takes the task's observations and actions, and `terminated` if the model has learned of endings.

    It computes `reward.features` if torch can trace that function, and otherwise takes its results as inputs too.
    """
    signature, features = reward.signature, reward.features
    space, form = signature.observation_space, task_form(signature)
    before, actions = _observations(space, form), form["actions"]
    if is_given := features and not features.takes_tensors(space):
        before["features"] = _example([features.count], np.float32)
    module = (reward.widened() if is_given else reward).module()
    examples = {**before, "action": _example(actions["shape"], actions["dtype"])}
    examples |= {f"next_{name}": example.clone() for name, example in before.items()}
    examples |= {"terminated": torch.zeros(2, dtype=torch.bool)} if reward.knows_endings else {}

    def score(inputs: dict[str, Tensor]) -> Tensor:
        action = portable.as_seen(inputs["action"], {**actions, "seen_shape": signature.action_space.shape})
        obs, next_obs = _seen(inputs, space, form), _seen(inputs, space, form, "next_")
        if is_given:
            obs, next_obs = beside(obs, inputs["features"]), beside(next_obs, inputs["next_features"])
        return module(obs, action, next_obs, inputs.get("terminated"))

    settings = read_settings(run_dir) if (run_dir / CONFIG_FILE).is_file() else None
    stated: dict[str, Any] = {"relations": relations_of(reward, getattr(settings and settings.env, "names", None))}
    stated |= {"features": features.function} if features else {}
    _write(_traced(module, examples, score, "reward"), statements(signature, run_dir) | stated, path)


@torch.no_grad()
def _require_usual_choices(agent: StockAgent) -> None:
    """Refuses a policy of the user's own that turns its layers' outputs into actions in another way."""
    policy, space = agent.model.policy, copy.deepcopy(agent.model.observation_space)
    space.seed(0)
    observation = space.sample()
    expected = policy.predict(observation, deterministic=True)[0]
    with suppress(AttributeError):
        actions = portable.choose(policy, policy.obs_to_tensor(observation)[0], samples=False)
        if np.allclose(actions.numpy().ravel(), expected.ravel(), rtol=1e-3, atol=1e-3 * np.abs(expected).max() + 1e-5):
            return
    raise UsageError(f"{type(policy).__name__} chooses its actions in a way that has no ONNX form. Export it as a zip.")


def _observations(seen: Space, form: Mapping[str, Any]) -> dict[str, Tensor]:
    """Returns an example of each of the graph's inputs for one observation of the task, by name."""
    if parts := form.get("observations"):
        return {_input_name(part): _example(part["shape"], part["dtype"]) for part in parts}
    return {name: _example(part.shape, part.dtype) for name, part in column_spaces(seen).items()}


def _seen(inputs: Mapping[str, Tensor], seen: Space, form: Mapping[str, Any], prefix: str = "") -> Any:
    """Returns the observation whose inputs begin with `prefix`, as our networks take it."""
    if parts := form.get("observations"):
        return from_columns({_input_name(x): portable.as_seen(inputs[prefix + _input_name(x)], x) for x in parts})
    return from_columns({name: inputs[prefix + name] for name in column_spaces(seen)})


def _input_name(part: Mapping[str, Any]) -> str:
    return f"{OBS}.{part['name']}" if part["path"] else OBS


def _example(shape: Sequence[int], dtype: Any) -> Tensor:
    """Bytes stay bytes, other whole numbers are int64, and the rest float32."""
    dtype = np.dtype(dtype)
    kind = torch.uint8 if dtype == np.uint8 else torch.float32 if dtype.kind == "f" else torch.int64
    return torch.zeros(2, *shape, dtype=kind)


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


def _write(graph: Any, stated: Mapping[str, Any], path: Path) -> None:
    for key, value in stated.items():
        graph.metadata_props.add(key=key, value=json.dumps(value))
    for node in graph.graph.node:  # These name files of this machine.
        del node.metadata_props[:]
    with replacing(path) as partial:
        partial.write_bytes(graph.SerializeToString())
