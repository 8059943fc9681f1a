"""Turns fresh play into the rewards that the agent is trained on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from prefrl.core import RewardModel, Trajectory
from prefrl.formats.state import Stateful


class RewardSource(Stateful):
    """Scores a rollout in one call, and remembers how each episode's last one ended.

    A reward that depends on history then does not notice where one rollout stops.
    """

    _STATE = ("_tails",)

    def __init__(self) -> None:
        self._tails: dict[int, Trajectory] = {}

    def assign(self, reward: RewardModel, pieces: Sequence[Trajectory]) -> list[Trajectory]:
        """Returns `pieces` with their learned rewards, the mean over the members, in `learned_rewards`."""
        if any(piece.void for piece in pieces):
            # The last real step takes what the ending is worth, as it does in a fragment.
            ended = {piece.episode for piece in pieces if piece.void and piece.terminated}
            real = [replace(x, terminated=x.terminated or x.episode in ended) for x in pieces if not x.void]
            scored = (x.learned_rewards for x in (self.assign(reward, real) if real else ()))
            return [replace(x, learned_rewards=np.zeros(1, np.float32) if x.void else next(scored)) for x in pieces]
        extended = [
            Trajectory.stitch([self._tails[piece.episode], piece]) if piece.episode in self._tails else piece
            for piece in pieces
        ]
        history = reward.context - 1
        self._tails = {x.episode: x.cut(max(len(x) - history, 0), len(x)) for x in extended} if history else {}
        rewards = reward.score(extended).mean(axis=0)
        stops = np.cumsum([len(x) for x in extended])
        return [
            replace(x, learned_rewards=rewards[stop - len(x) : stop]) for x, stop in zip(pieces, stops, strict=True)
        ]


def rewards_by_step(pieces: Sequence[Trajectory], num_envs: int) -> np.ndarray:
    """Returns the learned rewards of a rollout's pieces as (steps, envs), which is how buffers hold them."""
    return np.concatenate([piece.learned_rewards for piece in pieces]).reshape(num_envs, -1).T
