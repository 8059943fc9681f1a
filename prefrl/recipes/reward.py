"""Builds the reward model."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from prefrl.config.fields import Part
from prefrl.core import RewardModel
from prefrl.errors import UsageError
from prefrl.formats.signature import is_text
from prefrl.rewards.context import RewardContext
from prefrl.rewards.ensemble import REWARD_FILE
from prefrl.rewards.roles import Baseline, Ensembled
from prefrl.rewards.saved import frozen
from prefrl.runs.directory import CONFIG_FILE
from prefrl.targets import call, path_of, plain, require_role, section_of, target_of
from prefrl.text.chat import Chat
from prefrl.text.exchange import import_reward
from prefrl.text.loading import has_head, load
from prefrl.text.network import TokenReward, require_text
from prefrl.text.scorer import ConversationReward

SET_FOR_ANY_REWARD = ("members", "teacher_error", "loss", "basis", "standardise", "priority")
"""A method or a learner sets these for whichever reward it meets. One that does not take them is not refused."""


def build_reward(settings: Part, run: RewardContext, env: Mapping[str, Any] | None = None) -> RewardModel:
    """In a text task, the model of `env` is the default of `reward.network.model`."""
    given = settings.as_dict()
    target = target_of(given, "reward")
    if inspect.isclass(target) and issubclass(target, nn.Module) and not hasattr(target, "score"):
        raise UsageError(f"{plain(target)} is a network. Use reward=custom reward.network._target_={plain(target)}.")
    if given.get("network", {}).get("_target_") == path_of(TokenReward) and not run.module:
        require_text(run.signature.observation_space, "")
    if is_text(run.signature) and "network" in given and not run.module:
        given["network"] = _for_text(given["network"], run, env or {})
    if target is frozen and is_text(run.signature) and (path := given.get("path")) and not _is_ours(Path(path)):
        return import_reward(path, run)
    offered = {name: given.pop(name) for name in SET_FOR_ANY_REWARD if name in given and not section_of(target)}
    offered |= {"signature": run.signature, "hardware": run.hardware, "seed": run.seed, "centre": run.centre}
    reward = call(target, "reward", given, **offered, run=run)
    require_role(reward, "reward", RewardModel)
    return reward


def _for_text(network: dict[str, Any], run: RewardContext, env: Mapping[str, Any]) -> dict[str, Any]:
    if str(network["_target_"]).startswith("prefrl.rewards."):
        raise UsageError("Text needs reward=tokens, true, frozen or custom.")
    if "model" not in network or not (name := network["model"] or env.get("model")):
        return network
    network = {**network, "model": name}
    if network["_target_"] == path_of(TokenReward):
        network["kwargs"] = {**(env["kwargs"] if name == env.get("model") else {}), **network.get("kwargs", {})}
        readout, keep_head, lora = (network.pop(key, None) for key in ("readout", "keep_head", "lora"))
        keeps = keep_head and has_head(load("AutoConfig", name, **network["kwargs"]))
        if readout == "last" or keeps or (lora and lora["rank"]):  # It reads messages, in any vocabulary.
            return {**network, "_target_": path_of(ConversationReward), "lora": lora}
    run.signature.require(Chat(load("AutoTokenizer", name, **network.get("kwargs", {}))).signature, f"The model {name}")
    return network


def _is_ours(path: Path) -> bool:
    return any((path.expanduser() / name).is_file() for name in ("", REWARD_FILE, CONFIG_FILE))


def require_ensemble(reward: RewardModel, setting: str, is_module: bool) -> None:
    if isinstance(reward, Baseline):
        raise UsageError(f"{setting} needs an ensemble, which reward=true is not. Set it to 0.")
    if isinstance(reward, Ensembled) and reward.members < 2:
        remedy = "Name the network's class, so that it can be copied" if is_module else "Add reward.members=3"
        raise UsageError(f"{setting} needs an ensemble, but the reward model has one member. {remedy}.")
