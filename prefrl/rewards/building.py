"""Builds the reward model that the settings name, and tells it about its task and its run."""

import inspect
import logging
from dataclasses import dataclass, field

from torch import nn

from prefrl.compute.hardware import Hardware
from prefrl.config.fields import Part
from prefrl.config.parts import TokenRewardSettings, TrainerSettings
from prefrl.core import RewardModel
from prefrl.errors import UsageError
from prefrl.feedback.kinds import Kind, Pairs
from prefrl.formats.signature import Signature, is_text
from prefrl.rewards.augmentation import Crops, PseudoLabels
from prefrl.rewards.ensemble import Ensemble
from prefrl.rewards.roles import scorer_of
from prefrl.rewards.sampling import Bootstrap, NoiseFilter
from prefrl.targets import instantiate, plain, require_role, target_of

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class TrainingParts:
    """The parts that a method adds to the training of the networks."""

    crops: Crops | None = None
    pseudo_labels: PseudoLabels | None = None
    noise_filter: NoiseFilter | None = None
    bootstrap: Bootstrap | None = None


@dataclass(frozen=True, kw_only=True)
class RewardContext:
    """What a reward model that learns is told about its task and its run."""

    signature: Signature
    hardware: Hardware
    seed: int
    context: int
    """The length of the longest fragment."""
    centre: bool
    """Whether the mean reward may be subtracted, which is safe only where no episode terminates."""
    feedback: Kind = field(default_factory=Pairs)
    """The kind of answer that the run asks for. Stored labels may be of our other kinds too."""
    parts: TrainingParts = field(default_factory=TrainingParts)
    labels_at_once: bool = False
    """Whether most labels come before the first fit, and not round by round."""
    module: nn.Module | None = None
    """A finished network that takes the place of `reward.network`."""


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
    """Warns if no label has shown an ending. A run whose episodes terminate calls it after its last label."""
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
