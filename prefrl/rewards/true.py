"""What takes the place of a learned reward: the environment's own, a constant, or none at all."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from prefrl.config.parts import FixedRewardSettings, TrueRewardSettings
from prefrl.core import Comparisons, Trajectory
from prefrl.formats.state import Stateful
from prefrl.sequences import join


class TrueReward:
    version = 1
    context = 1
    members = 1

    def __init__(self, settings: TrueRewardSettings) -> None:
        self._clip, self._gain, self._centre = settings.clip or np.inf, settings.gain, settings.centre

    def fit(self, dataset: Comparisons) -> None:
        pass

    def score(self, trajectories: Sequence[Trajectory]) -> np.ndarray:
        rewards = join([trajectory.privileged["true_reward"] for trajectory in trajectories])
        return (self._gain * (rewards.clip(-self._clip, self._clip) - self._centre))[None].astype(np.float32)

    def prefer(self, pairs: Sequence[Sequence[Trajectory]]) -> np.ndarray:
        gaps = [self.score([first]).sum() - self.score([second]).sum() for first, second in pairs]
        return (np.sign([gaps]) + 1) / 2


@dataclass
class ConstantReward:
    settings: FixedRewardSettings
    version = 1
    context = 1
    members = 1

    def fit(self, dataset: Comparisons) -> None:
        pass

    def score(self, trajectories: Sequence[Trajectory]) -> np.ndarray:
        return np.ones((1, sum(map(len, trajectories))), np.float32)

    def prefer(self, pairs: Sequence[Sequence[Trajectory]]) -> np.ndarray:
        return np.full((1, len(pairs)), 0.5)


class NoReward(Stateful):
    """Serves an agent that learns from the comparisons themselves. It learns nothing, and only counts its fits."""

    _STATE = ("version",)

    context = 1
    members = 1

    def __init__(self) -> None:
        self.version = 0

    def fit(self, dataset: Comparisons) -> None:
        self.version += 1

    def score(self, trajectories: Sequence[Trajectory]) -> np.ndarray:
        return np.zeros((1, sum(map(len, trajectories))), np.float32)

    def prefer(self, pairs: Sequence[Sequence[Trajectory]]) -> np.ndarray:
        """Returns a probability of 0.5 for every pair."""
        return np.full((1, len(pairs)), 0.5)
