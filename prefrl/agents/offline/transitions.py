"""The recorded steps that an offline agent draws its batches from, and the base of such agents."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from prefrl.compute.randomness import derive_seed
from prefrl.core import Reward, Trajectory, from_columns
from prefrl.episodes import Episodes
from prefrl.errors import UsageError
from prefrl.formats.state import Stateful
from prefrl.play.objective import Scorer
from prefrl.sequences import join

_STEPS_PER_SAMPLE = 2_000
"""Where the episodes do not fit in memory, another part of them is read after this many updates."""


@dataclass(frozen=True)
class TransitionBatch:
    observations: Any
    actions: np.ndarray
    rewards: np.ndarray
    next_observations: Any
    terminated: np.ndarray


class Transitions:
    """Holds as many of the episodes as fit in `size` bytes. A step whose outcome was not stored is never drawn."""

    def __init__(self, episodes: Episodes, size: int, rng: np.random.Generator) -> None:
        pieces = episodes.sample(size, rng)
        lengths = np.array([len(piece) for piece in pieces])
        stops, ending = np.cumsum(lengths), episodes.layout.ending
        endings = np.array(
            [ending(x.episode) if x.start + len(x) == episodes.lengths[x.episode] else "" for x in pieces]
        )
        self._states, self._actions = join([x.states for x in pieces]), join([x.actions for x in pieces])
        self._stops = stops
        self._rows = np.arange(stops[-1]) + np.arange(len(pieces)).repeat(lengths)  # Each piece has one state more.
        self._terminated = np.isin(np.arange(stops[-1]), stops[endings == "terminal"] - 1)
        self._usable = np.delete(np.arange(stops[-1]), stops[endings == "unknown"] - 1)
        if not len(self._usable):
            raise UsageError(f"No step of {episodes.path} has a next observation. Add next_observations to it.")
        self.pieces = [
            replace(x, states={name: column[row : row + len(x) + 1] for name, column in self._states.items()})
            for x, row in zip(pieces, self._rows[stops - lengths], strict=True)
        ]
        self.rewards = np.zeros(stops[-1], np.float32)
        self.version: Any = None
        """The version of the model that gave `rewards`."""

    def relabel(self, reward: Reward) -> None:
        # A reward that depends on history must not take two blocks of an episode for neighbours unless they are.
        source, pieces, self.pieces = Scorer(), self.pieces, []
        for before, piece in zip([None, *pieces], pieces, strict=False):
            source = source if before and before.start + len(before) == piece.start else Scorer()
            self.pieces += source.assign(reward, [piece])
        self.rewards, self.version = join([x.learned_rewards for x in self.pieces]), reward.version

    def draw(self, size: int, rng: np.random.Generator) -> TransitionBatch:
        steps = self._usable[rng.integers(len(self._usable), size=size)]
        before, after = ({k: x[self._rows[steps] + later] for k, x in self._states.items()} for later in (0, 1))
        actions, rewards, terminated = (x[steps] for x in (self._actions, self.rewards, self._terminated))
        return TransitionBatch(from_columns(before), actions, rewards, from_columns(after), terminated)

    def excerpt(self, steps: int, rng: np.random.Generator, public: bool = False) -> list[Trajectory]:
        """Returns exactly `steps` steps from random places. With `public`, they have no true rewards."""
        excerpt = []
        while steps:
            piece = self.pieces[self._stops.searchsorted(rng.integers(self._stops[-1]), "right")]
            length = min(len(piece), steps)
            start = int(np.clip(rng.integers(len(piece)) - length // 2, 0, len(piece) - length))
            rewards = None if piece.learned_rewards is None else piece.learned_rewards[start : start + length]
            piece = replace(piece.cut(start, start + length), learned_rewards=rewards)
            excerpt.append(replace(piece, privileged={}) if public else piece)
            steps -= length
        return excerpt


class OfflineAgent(Stateful):
    """Reads recorded steps in place of playing. A round is counted and measured by an excerpt of them."""

    _STATE: ClassVar[tuple[str, ...]] = ("_rng",)

    def __init__(self, episodes: Episodes, memory_bytes: int, seed: int) -> None:
        self._episodes, self._memory_bytes, self._seed = episodes, memory_bytes, seed
        self._rng, self._sample = np.random.default_rng(seed), 0
        self._transitions = self._read(0)

    def collect(self, steps: int) -> list[Trajectory]:
        return self._transitions.excerpt(steps, self._rng)

    def train(self, reward: Reward, steps: int, done: int, total: int) -> list[Trajectory]:
        for step in range(done, done + steps):
            sample = 0 if self._episodes.fits_in(self._memory_bytes) else step // _STEPS_PER_SAMPLE
            if sample != self._sample:
                del self._transitions
                self._transitions, self._sample = self._read(sample), sample
            if self._transitions.version != reward.version:
                self._relabel(reward)
            self._learn(step / total)
        return self._transitions.excerpt(steps, self._rng)

    def _read(self, sample: int) -> Transitions:
        rng = np.random.default_rng(derive_seed(self._seed, f"sample {sample}"))
        return Transitions(self._episodes, self._memory_bytes, rng)

    def _relabel(self, reward: Reward) -> None:
        self._transitions.relabel(reward)

    def _learn(self, progress: float) -> None:
        """Makes one update, this share of the way through the run."""
        raise NotImplementedError
