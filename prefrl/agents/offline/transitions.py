"""The recorded steps that an offline agent draws its batches from."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from prefrl.agents.reward_source import RewardSource
from prefrl.core import RewardModel, Trajectory, from_columns
from prefrl.episodes import Episodes
from prefrl.errors import UsageError
from prefrl.sequences import join


@dataclass(frozen=True)
class Batch:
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
        self.version: int | None = None
        """The version of the model that gave `rewards`."""

    def relabel(self, reward: RewardModel) -> None:
        # A reward that depends on history must not take two blocks of an episode for neighbours unless they are.
        source, pieces, self.pieces = RewardSource(), self.pieces, []
        for before, piece in zip([None, *pieces], pieces, strict=False):
            source = source if before and before.start + len(before) == piece.start else RewardSource()
            self.pieces += source.assign(reward, [piece])
        self.rewards, self.version = join([x.learned_rewards for x in self.pieces]), reward.version

    def draw(self, size: int, rng: np.random.Generator) -> Batch:
        steps = self._usable[rng.integers(len(self._usable), size=size)]
        before, after = ({k: x[self._rows[steps] + later] for k, x in self._states.items()} for later in (0, 1))
        actions, rewards, terminated = (x[steps] for x in (self._actions, self.rewards, self._terminated))
        return Batch(from_columns(before), actions, rewards, from_columns(after), terminated)

    def excerpt(self, steps: int, rng: np.random.Generator) -> list[Trajectory]:
        """Returns exactly so many steps from random pieces, by which a round is counted and measured."""
        excerpt = []
        while steps:
            piece = self.pieces[rng.integers(len(self.pieces))]
            length = min(len(piece), steps)
            excerpt.append(
                replace(
                    piece.cut(0, length),
                    learned_rewards=None if piece.learned_rewards is None else piece.learned_rewards[:length],
                )
            )
            steps -= length
        return excerpt
