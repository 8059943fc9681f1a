"""What a reward model that learns is told about its task and its run."""

from dataclasses import dataclass

from torch import nn

from prefrl.compute.hardware import Hardware
from prefrl.config.sections import MethodSettings
from prefrl.formats.signature import Signature


@dataclass(frozen=True, kw_only=True)
class RewardContext:
    signature: Signature
    hardware: Hardware
    seed: int
    context: int
    """The length of the longest fragment."""
    centre: bool
    """Whether the mean reward may be subtracted, which is safe only at a fixed horizon."""
    method: MethodSettings
    labels_at_once: bool = False
    """Whether most labels come before the first fit, and not round by round."""
    module: nn.Module | None = None
    """A finished network that takes the place of `reward.network`."""
