"""Builds the reward model."""

import inspect
from typing import Any

from torch import nn

from prefrl.config.fields import Part
from prefrl.core import RewardModel
from prefrl.errors import UsageError
from prefrl.formats.signature import is_text
from prefrl.rewards.context import RewardContext
from prefrl.rewards.roles import Baseline, Ensembled
from prefrl.targets import call, plain, require_role, section_of, target_of
from prefrl.text.chat import Chat
from prefrl.text.loading import load

SET_FOR_ANY_REWARD = ("members", "teacher_error", "loss", "basis", "standardise", "priority")
"""A method or a learner sets these for whichever reward it meets. One that does not take them is not refused."""


def build_reward(settings: Part, run: RewardContext, language_model: str | None = None) -> RewardModel:
    """`language_model` is the default of `reward.network.model` in a text task."""
    given = settings.as_dict()
    target = target_of(given, "reward")
    if inspect.isclass(target) and issubclass(target, nn.Module) and not hasattr(target, "score"):
        raise UsageError(f"{plain(target)} is a network. Use reward=custom reward.network._target_={plain(target)}.")
    if is_text(run.signature) and "network" in given and not run.module:
        given["network"] = _for_text(given["network"], run, language_model)
    offered = {name: given.pop(name) for name in SET_FOR_ANY_REWARD if name in given and not section_of(target)}
    offered |= {"signature": run.signature, "hardware": run.hardware, "seed": run.seed, "centre": run.centre}
    reward = call(target, "reward", given, **offered, run=run)
    require_role(reward, "reward", RewardModel)
    return reward


def _for_text(network: dict[str, Any], run: RewardContext, language_model: str | None) -> dict[str, Any]:
    if str(network["_target_"]).startswith("prefrl.rewards."):
        raise UsageError("Text needs reward=tokens, true, frozen or custom.")
    if "model" in network and (name := network["model"] or language_model):
        run.signature.require(Chat(load("AutoTokenizer", name)).signature, f"The model {name}")
        return {**network, "model": name}
    return network


def require_ensemble(reward: RewardModel, setting: str, is_module: bool) -> None:
    if isinstance(reward, Baseline):
        raise UsageError(f"{setting} needs an ensemble, which reward=true is not. Set it to 0.")
    if isinstance(reward, Ensembled) and reward.members < 2:
        remedy = "Name the network's class, so that it can be copied" if is_module else "Add reward.members=3"
        raise UsageError(f"{setting} needs an ensemble, but the reward model has one member. {remedy}.")
