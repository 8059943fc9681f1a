"""Builds the reward model that the settings name."""

import inspect

from torch import nn

from prefrl.config.fields import Part
from prefrl.config.parts import TokenRewardSettings, TrainerSettings
from prefrl.core import RewardModel
from prefrl.errors import UsageError
from prefrl.formats.signature import is_text
from prefrl.rewards.context import RewardContext
from prefrl.targets import instantiate, plain, require_role, target_of


def build_reward(settings: Part, run: RewardContext) -> RewardModel:
    target = target_of(settings, "reward")
    if inspect.isclass(target) and issubclass(target, nn.Module) and not hasattr(target, "score"):
        raise UsageError(f"{plain(target)} is a network. Use reward=custom reward.network._target_={plain(target)}.")
    reads_text = isinstance(settings, TrainerSettings) and isinstance(settings.network, TokenRewardSettings)
    if reads_text and not is_text(run.signature):
        raise UsageError("reward=tokens reads text. For other tasks, use reward=mlp, cnn or transformer.")
    offered = {"signature": run.signature, "hardware": run.hardware, "seed": run.seed, "centre": run.centre}
    reward = instantiate(settings, "reward", **offered, run=run)
    require_role(reward, "reward", RewardModel)
    return reward


def require_ensemble(reward: RewardModel, setting: str) -> None:
    if getattr(reward, "members", 2) < 2:
        remedy = "Turn that off" if reward.version else "Add reward.members=3, with the network named by its class"
        raise UsageError(f"{setting} needs an ensemble, but this reward has one member. {remedy}.")
