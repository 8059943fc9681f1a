"""Builds the reward model that the settings name."""

import inspect
import logging

from torch import nn

from prefrl.config.fields import Part
from prefrl.config.parts import TokenRewardSettings, TrainerSettings
from prefrl.core import RewardModel
from prefrl.errors import UsageError
from prefrl.formats.signature import is_text
from prefrl.rewards.context import RewardContext
from prefrl.rewards.ensemble import Ensemble
from prefrl.rewards.roles import scorer_of
from prefrl.targets import instantiate, plain, require_role, target_of

logger = logging.getLogger(__name__)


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


def warn_if_blind_to_endings(reward: RewardModel) -> None:
    """Is called where episodes terminate, once a reward has had all its labels."""
    scorer = scorer_of(reward)
    if isinstance(scorer, Ensemble) and scorer.version and not scorer.knows_endings:
        logger.warning(
            "Episodes terminate, but no label of this reward model has shown what follows an ending. It does not know "
            "whether one is good, and counts it as usual play."
        )


def require_ensemble(reward: RewardModel, setting: str) -> None:
    if getattr(reward, "members", 2) < 2:
        remedy = "Turn that off" if reward.version else "Add reward.members=3, with the network named by its class"
        raise UsageError(f"{setting} needs an ensemble, but this reward has one member. {remedy}.")
