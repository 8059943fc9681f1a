"""Lets a stable-baselines3 policy learn whatever the units of its observations."""

from collections.abc import Sequence

from stable_baselines3.common.base_class import BaseAlgorithm

from prefrl.compute.encoders import Encoder, Standardised, observe
from prefrl.core import Trajectory


def standardise_by(model: BaseAlgorithm, played: Sequence[Trajectory]) -> None:
    """Adds this play to the statistics of the policy's encoders, if they keep any."""
    for encoder in model.policy.modules():
        if isinstance(encoder, Encoder):
            observe(encoder, [x.observations for x in played])


def freeze_statistics(model: BaseAlgorithm) -> None:
    for part in model.policy.modules():
        if isinstance(part, Standardised):
            part.freeze()
