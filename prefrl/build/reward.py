"""The reward model, and the parts of a method that change its training."""

import inspect
from typing import Any

from torch import nn

from prefrl.core import Candidates, RewardModel
from prefrl.errors import UsageError
from prefrl.hardware import Hardware
from prefrl.randomness import GlobalStream, derive_seed
from prefrl.rewards.augmentation import PseudoLabels
from prefrl.rewards.ensemble import Ensemble
from prefrl.rewards.filtering import NoiseFilter
from prefrl.rewards.saved import make_network
from prefrl.rewards.trainer import Trainer
from prefrl.rewards.true import TrueReward
from prefrl.signature import Signature, is_text
from prefrl.targets import Config, call, locate, plain, require_verbs
from prefrl.text.chat import Chat
from prefrl.text.loading import load


def build_reward(
    config: Config,
    signature: Signature,
    hardware: Hardware,
    context: int,
    centre: bool,
    module: nn.Module | None = None,
    candidates: Candidates | None = None,
) -> RewardModel:
    settings = dict(config["reward"])
    target, seed = locate(settings.pop("_target_")), derive_seed(config["seed"], "reward")
    if inspect.isclass(target) and issubclass(target, nn.Module) and not hasattr(target, "score"):
        raise UsageError(f"{plain(target)} is a network. Use reward=custom reward.network._target_={plain(target)}.")
    if target is not Trainer:
        # A method sets these for whichever reward it meets, the baseline included.
        offered = {name: settings.pop(name) for name in ("members", "teacher_error") if name in settings}
        offered |= {"signature": signature, "hardware": hardware, "seed": seed, "centre": centre}
        reward = call(target, "reward", settings, **offered)
        require_verbs(reward, "reward", "fit", "score", "prefer", "version", "context")
        return reward

    network, members = settings.pop("network"), settings.pop("members")
    if is_text(signature) and network.get("model", "") is None:
        network = {**network, "model": config["env"]["model"]}
    if is_text(signature) and network.get("model") and not module:
        signature.require(Chat(load("AutoTokenizer", network["model"])).signature, f"The model {network['model']}")
    with GlobalStream(seed, hardware.device).active():
        networks = [module] if module else [make_network(network, signature, context) for _ in range(members)]
    own = {name: settings.pop(name) for name in ("discount", "scale", "micro_batch_steps")}
    recipe = None if module else network
    ensemble = Ensemble(networks, signature, hardware, recipe=recipe, context=context, centre=centre, **own)
    method = config["method"]
    parts: dict[str, Any] = {"crop": method["crop"], "noise_filter": NoiseFilter() if method["filter"] else None}
    if candidates and method["pseudo_labels"]:
        parts["pseudo_labels"] = PseudoLabels(candidates, method["pseudo_labels"], method["confidence"])
    return call(Trainer, "reward", settings, ensemble=ensemble, seed=derive_seed(seed, "batches"), **parts)


def require_ensemble(reward: RewardModel, setting: str) -> None:
    ensemble = getattr(reward, "ensemble", reward)
    if isinstance(ensemble, TrueReward):
        raise UsageError(f"{setting} needs an ensemble, which reward=true is not. Set it to 0.")
    if isinstance(ensemble, Ensemble) and len(ensemble.networks) < 2:
        remedy = "Add reward.members=3" if ensemble.recipe else "Name the network's class, so that it can be copied"
        raise UsageError(f"{setting} needs an ensemble, but the reward model has one member. {remedy}.")
