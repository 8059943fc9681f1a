"""Reads a zip of stable-baselines3 with that library's own `load`, as the start of a run."""

import base64
import copy
import io
import json
import warnings
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.save_util import json_to_data

from prefrl.agents.sb3 import portable
from prefrl.agents.sb3.last_step import LastStep
from prefrl.agents.sb3.pickles import read_gym_space
from prefrl.agents.sb3.starting import Start, algorithm_of
from prefrl.agents.sb3.statistics import with_statistics
from prefrl.envs.frames import has_seals_boxes, require_prepared, score_mask
from prefrl.envs.observations import flat_from_zero
from prefrl.envs.task import Task
from prefrl.errors import UsageError
from prefrl.formats.signature import Signature
from prefrl.targets import locate, path_of

EMBEDDED = "prefrl_agent"
"""The name under which an exported zip holds the module `portable`."""
_EXPORTED_EXTRACTORS = (portable.Features, portable.Normalised)
_FOR_TRAINING_ONLY: dict[str, Any] = {
    **dict.fromkeys(("lr_schedule", "exploration_schedule", "delta_std_schedule", "clip_range_vf", "action_noise")),
    **dict.fromkeys(("replay_buffer_class", "rollout_buffer_class", "seed", "env")),
    **dict.fromkeys(("learning_rate", "clip_range", "delta_std"), 0.1),
    **dict.fromkeys(("buffer_size", "n_envs", "train_freq"), 1),
    "replay_buffer_kwargs": {},
    "rollout_buffer_kwargs": {},
    "optimize_memory_usage": False,
    "verbose": 0,
}
"""`load` gets these in place of the zip's. Schedules may be code for another version of Python, buffers may be huge or
need an environment, and a seed would reseed the process."""


def read_zip(path: Path, task: Task, statistics: str | bool | None, algorithm: type[BaseAlgorithm] | None) -> Start:
    """Returns the zip's agent, which takes the task's observations as they are, or says why it cannot play the task.

    `statistics` names the file of its `VecNormalize`; None looks for one, and False says that there is none.
    `algorithm` is given if the user has one of their own, which then loads the zip.
    """
    try:
        model = _load(path, algorithm)
    except UsageError:
        raise
    except Exception as error:  # A pickle may raise anything.
        hint = " Install that module, or run from the folder that holds it." * isinstance(error, ModuleNotFoundError)
        raise UsageError(
            f"Cannot read agent.init={path} as a zip of stable-baselines3: {error!r:.300}.{hint}"
        ) from None
    start, last = Start.of(model, str(path)), LastStep.of(model)
    start = replace(start, policy=_present(start.policy), policy_kwargs=_present(start.policy_kwargs))
    if start.policy is not model.policy_class:  # An exported policy shifts its actions itself.
        start = replace(start, signature=replace(start.signature, action_space=flat_from_zero(model.action_space)))
    if algorithm_of(start.policy) == "sb3_contrib.ARS":
        start = _with_critic(start, model.policy)
    if (stated := getattr(model, "preprocessing", None)) is not None:
        _require_preprocessing(start.source, stated, task.signature.preprocessing)
    elif "game" in task.signature.preprocessing:
        _require_frames(start, last.seen, task.signature)
    start.require_spaces(task.signature)
    is_exported = stated is not None or start.policy_kwargs.get("features_extractor_class") in _EXPORTED_EXTRACTORS
    if is_exported and last.seen is None and statistics is None:  # Any statistics are inside it already.
        return start
    return with_statistics(start, statistics, last, model, task)


def _load(path: Path, algorithm: type[BaseAlgorithm] | None) -> BaseAlgorithm:
    with zipfile.ZipFile(path) as archive:
        entries = json.loads(archive.read("data"))
    with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
        warnings.simplefilter("ignore")  # They advise saving an old zip again.
        # `load` would only warn, and build a default policy, which may accept the weights and act otherwise.
        warnings.filterwarnings("error", "Could not deserialize object policy_")
        policy = json_to_data(json.dumps({key: entries[key] for key in ("policy_class", "policy_kwargs")}))
        _require_importable(str(path), _present(policy))
        if not (algorithm or (stock := algorithm_of(policy["policy_class"]))):
            raise UsageError(
                f"No algorithm of stable-baselines3 trains the {policy['policy_class'].__name__} of {path}. "
                "Name yours with agent=custom agent._target_=CLASS."
            )
        old_spaces = {
            key: read_gym_space(io.BytesIO(base64.b64decode(entries[key][":serialized:"])))
            for key in ("observation_space", "action_space")
            if entries[key][":type:"].startswith("<class 'gym.")
        }
        loader = algorithm or locate(str(stock))
        return loader.load(path, device="cpu", custom_objects=copy.deepcopy(_FOR_TRAINING_ONLY) | old_spaces)


def _present(value: Any) -> Any:
    """Replaces the classes that an exported zip holds by those that can be imported."""
    if isinstance(value, Mapping):
        return {key: _present(item) for key, item in value.items() if not str(key).startswith("optimizer_")}
    if getattr(value, "__module__", None) != EMBEDDED:
        return value
    return getattr(portable, value.__name__, None) or value.__base__


def _require_importable(source: str, value: Any, place: str = "model") -> None:
    """Refuses classes and objects that a saved agent could not name, since it holds import paths and no code."""
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            _require_importable(source, item, f"model.{key}" if place == "model" else f"{place}[{key!r}]")
    elif not (value is None or isinstance(value, bool | int | float | str | np.generic) or _has_import_path(value)):
        name = getattr(value, "__name__", f"a {type(value).__name__} object")
        raise UsageError(
            f"The policy of {source} uses {name}, which has no import path, so the agent that this run saves could "
            f"never be loaded. Define it as a class in a module of yours, load the zip with stable-baselines3, set "
            f"{place} to that class, and save the zip again."
        )


def _has_import_path(value: Any) -> bool:
    try:
        return not path_of(value).startswith("__main__.") and locate(path_of(value)) is value
    except (AttributeError, UsageError):
        return False


def _with_critic(start: Start, policy: Any) -> Start:
    """Turns a policy of ARS, which cannot learn from a reward at each step, into one of PPO that acts the same."""
    layout = {"net_arch": {"pi": policy.net_arch, "vf": [64, 64]}, "activation_fn": policy.activation_fn}
    layout |= {"squash_output": policy.squash_output}  # PPO squashes its actions only with gSDE.
    if isinstance(policy.action_space, spaces.Box):
        layout |= {"log_std_init": -3.0}
    sde = {"use_sde": True, "sde_sample_freq": 4} if policy.squash_output else {}
    start = replace(start, algorithm=PPO, policy=ActorCriticPolicy, policy_kwargs=layout, hyperparameters=sde)
    actor_critic: Any = start.new_policy().requires_grad_(False)
    old, new = (
        [layer for layer in layers if isinstance(layer, torch.nn.Linear)]
        for layers in (policy.action_net, [*actor_critic.mlp_extractor.policy_net, actor_critic.action_net])
    )
    for source, layer in zip(old, new, strict=True):
        layer.load_state_dict({"bias": torch.zeros_like(layer.bias), **source.state_dict()})
    return replace(start, weights=actor_critic.state_dict())


def _require_preprocessing(source: str, stated: Mapping[str, Any], task: Mapping[str, Any]) -> None:
    """Holds what an exported zip states against the task. Wrappers are left out, as a factory may apply them too."""
    differences = [
        f"its {key} is {stated.get(key)}, here it is {task.get(key)}"
        for key in {**stated, **task}
        if key != "wrappers" and stated.get(key) != task.get(key)
    ]
    if differences:
        raise UsageError(f"{source} was made for another environment: {'; '.join(differences)}.")


def _require_frames(start: Start, frames: Any, task: Signature) -> None:
    """Refuses an Atari policy unless the task prepares its frames as they were in that policy's training."""
    preprocessing, shape = task.preprocessing, start.signature.observation_space.shape or ()
    if (
        len(shape) != 3
        or shape[1] != shape[2]
        or start.policy_kwargs.get("features_extractor_class") is portable.Features
    ):
        return
    game, fits = preprocessing["game"], shape == task.observation_space.shape
    is_whole = not (preprocessing["subtract_background"] or preprocessing.get("env.mask_score", has_seals_boxes(game)))
    mask = None if frames is None else score_mask(game, *shape[1:])
    if mask is not None and not frames[..., mask].any() and fits:  # Its last frames have a blank score, as ours do.
        try:
            return require_prepared(frames, preprocessing)
        except UsageError:
            raise UsageError(
                f"{start.source} was trained on frames of prefrl that were prepared in another way. Give "
                "env.subtract_background and env.mask_score the values that they had then."
            ) from None
    if not (fits and is_whole):
        raise UsageError(
            f"{start.source} was trained on whole frames, with their background and score, and this task prepares its "
            f"own. To show it the frames that it knows, add: env.size={shape[1]} env.stack={shape[0]} "
            "env.subtract_background=false env.mask_score=false. The reward model then sees the score too."
        )
