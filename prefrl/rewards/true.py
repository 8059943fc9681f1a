"""What takes the place of a learned reward: the environment's own, a constant, or none at all."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from prefrl.config.parts import FixedRewardSettings, TrueRewardSettings
from prefrl.core import Comparisons, Trajectory
from prefrl.formats.state import Stateful
from prefrl.sequences import join

_SCALE = 0.15
"""The root mean square that the true reward is kept at, which is about that of a learned one."""
_DRIFT = 0.1
"""It is normalised anew once its centre or its size has moved by this share of that size."""
_FEW_EVENTS = 5
"""The reward counts as flat until this many steps have stood out, as a run with labels waits for as many answers."""


class TrueReward(Stateful):
    """Without a `gain`, it is normalised by the play that it observes, in the way that a learned reward is."""

    _STATE = ("version", "_moments", "_ends", "_events", "_origin", "_size")

    context = 1
    members = 1

    def __init__(self, settings: TrueRewardSettings) -> None:
        self._clip, self._gain, self._centre = settings.clip or np.inf, settings.gain, settings.centre
        self.version, self._moments, self._ends, self._events = 1, np.zeros(3), False, 0
        self._origin, self._size = 0.0, _SCALE

    @property
    def lacks_play(self) -> bool:
        return not (self._gain or self._moments[0])

    def is_flat(self) -> bool:
        """Returns whether all play so far has been about equally good."""
        return bool(self._moments[0]) and self._events < _FEW_EVENTS

    def observe(self, played: Sequence[Trajectory]) -> None:
        """Where episodes end, the reward keeps its 0, which an ending is worth. Otherwise its mean is taken off."""
        real = [piece for piece in played if not piece.void]
        rewards, endings = self._raw(real).astype(float), sum(piece.terminated for piece in real)
        usual = np.median(rewards)
        self._events += int((rewards != usual).sum() + endings * bool(usual))
        self._moments += len(rewards), rewards.sum(), rewards @ rewards
        self._ends |= endings > 0
        mean, square = (self._moments[1:] / self._moments[0]).tolist()
        origin = 0.0 if self._ends else mean
        size = math.sqrt(variance) if (variance := square - origin**2) > 1e-9 * square else abs(mean) or _SCALE
        if not self._gain and max(abs(origin - self._origin), abs(size - self._size)) > _DRIFT * size:
            self._origin, self._size, self.version = origin, size, self.version + 1

    def fit(self, dataset: Comparisons) -> None:
        pass

    def score(self, trajectories: Sequence[Trajectory]) -> np.ndarray:
        return ((self._gain or _SCALE / self._size) * (self._raw(trajectories) - self._origin))[None].astype(np.float32)

    def _raw(self, trajectories: Sequence[Trajectory]) -> np.ndarray:
        rewards = join([trajectory.privileged["true_reward"] for trajectory in trajectories])
        return rewards.clip(-self._clip, self._clip) - self._centre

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
