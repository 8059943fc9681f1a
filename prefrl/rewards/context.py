"""What a reward model that learns is told about its task and its run."""

from dataclasses import dataclass, field

from torch import nn

from prefrl.compute.hardware import Hardware
from prefrl.feedback.kinds import Kind, Pairs
from prefrl.formats.signature import Signature
from prefrl.rewards.augmentation import Crops, PseudoLabels
from prefrl.rewards.filtering import NoiseFilter
from prefrl.rewards.sampling import Bootstrap


@dataclass(frozen=True, kw_only=True)
class TrainingParts:
    """The parts that a method adds to the training of the networks."""

    crops: Crops | None = None
    pseudo_labels: PseudoLabels | None = None
    noise_filter: NoiseFilter | None = None
    bootstrap: Bootstrap | None = None


@dataclass(frozen=True, kw_only=True)
class RewardContext:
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
