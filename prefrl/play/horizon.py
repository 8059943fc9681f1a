"""Lengthens a learner's horizon when its own rewards show that it looks too little ahead."""

from dataclasses import dataclass

import numpy as np

from prefrl.formats.state import Stateful
from prefrl.play.replay import Replay

_GROWTH = 3
"""Each time, the horizon becomes this many times as long."""
_EPISODES = 8
"""The fewest episodes that are judged together."""
_CLEARLY = 3.0
"""Their beginnings must be ahead by this many standard errors."""
_NOTABLE = 0.1
"""A difference between mean rewards counts from this share of the rewards' deviation."""


@dataclass
class Horizon(Stateful):
    """A short horizon learns fastest, unless the agent can buy reward now with that of the rest of its episode.

    Such an agent stops improving, and earns more within its horizon of each start than after it. A swimmer does so,
    which gives one strong stroke and then lies across its course.
    """

    _STATE = ("gamma", "_judged")

    gamma: float
    max_gamma: float
    _judged: int = 0
    """How many rows the replay had been given at the last verdict."""

    def adapt(self, replay: Replay) -> None:
        if self.gamma >= self.max_gamma or not replay.added:
            return
        new = min(replay.added - self._judged, len(replay))
        places, steps = replay.places(np.arange(min(3 * new, len(replay)))[::-1]), round(1 / (1 - self.gamma))
        rewards = replay.read(places, "rewards")["rewards"].numpy(force=True)
        earlier, latest = _episodes(rewards, replay.ended[places], len(places) - new, len(places) == replay.added)
        leads = np.array([x[:steps].mean() - x[steps:].mean() for x in latest if len(x) >= 2 * steps])
        if len(leads) < _EPISODES:
            return
        self._judged, notable = replay.added, _NOTABLE * rewards.std()
        has_stalled = (
            bool(earlier) and np.concatenate(latest).mean() - np.concatenate(earlier[-len(latest) :]).mean() < notable
        )
        if has_stalled and leads.mean() > max(notable, _CLEARLY * leads.std() / np.sqrt(len(leads))):
            self.gamma = min(1 - (1 - self.gamma) / _GROWTH, self.max_gamma)


def _episodes(
    rewards: np.ndarray, ended: np.ndarray, border: int, from_start: bool
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Returns the rewards of the whole episodes that ended before the row `border`, and of those that ended later."""
    starts, before, after = np.full(rewards.shape[1], 0 if from_start else -1), [], []
    for row, env in zip(*ended.nonzero(), strict=True):
        if starts[env] >= 0:
            (before if row < border else after).append(rewards[starts[env] : row + 1, env])
        starts[env] = row + 1
    return before, after
