"""Lengthens a learner's horizon when its own rewards show that it looks too little ahead."""

import numpy as np

from prefrl.formats.state import Stateful
from prefrl.play.replay import Replay

_GROWTH = 3.2
"""Each time, the horizon becomes this many times as long."""
_EPISODES = 8
"""The fewest episodes that are judged together."""
_CLEARLY = 3.0
"""Their beginnings must be ahead by this many standard errors."""
_NOTABLE = 0.1
"""A difference between mean rewards counts from this share of the rewards' deviation."""
_PER_STEP = 180
"""A return looks one step further ahead for so many steps of growth, or the horizon's end would show too slowly."""


class Horizon(Stateful):
    """A short horizon learns fastest, unless the agent can buy reward now with that of the rest of its episode.

    Such an agent stops improving, and earns more just after each start than later. A swimmer does so, which gives one
    strong stroke and then lies across its course. That lead must exceed what the later steps have gained since the
    first play, and so must the beginnings' own gain. An easy start would otherwise pass for it, such as that of an arm
    which begins near its object, and drifts away while it is untrained.
    """

    _STATE = ("_steps", "_judged")

    def __init__(self, gamma: float, max_gamma: float, n_steps: int) -> None:
        self._steps = self._first = 1 / (1 - gamma)
        self._most, self._n_steps = round(1 / (1 - max_gamma)), n_steps
        self._judged = 0
        """How many rows the replay had been given at the last verdict."""

    @property
    def gamma(self) -> float:
        return 1 - 1 / self._steps

    @property
    def n_steps(self) -> int:
        return self._n_steps + round((self._steps - self._first) / _PER_STEP)

    def adapt(self, replay: Replay) -> None:
        """Judges the episodes of full length that have ended since the last verdict, once there are enough.

        They are set against the first play, so the verdicts end when the replay has lost that.
        """
        if self._steps >= self._most or not 0 < replay.added == len(replay):
            return
        new = replay.added - self._judged
        places = replay.places(np.arange(min(3 * new, len(replay)))[::-1])
        rewards = replay.read(places, "rewards")["rewards"].numpy(force=True)
        episodes = _episodes(rewards, replay.ended[places], len(places) == replay.added, shortest=0.9 * self._most)
        latest = [x for end, x in episodes if end >= len(places) - new]
        if len(latest) < _EPISODES:
            return
        self._judged, notable, start = replay.added, _NOTABLE * rewards.std(), round(min(self._first, self._most / 2))
        earlier = [x for _, x in episodes[-2 * len(latest) : -len(latest)]]
        has_stalled = bool(earlier) and np.concatenate(latest).mean() - np.concatenate(earlier).mean() < notable
        leads = np.array([x[:start].mean() - x[start:].mean() for x in latest])
        oldest = replay.read(replay.places(len(replay) - 1 - np.arange(min(self._most, len(replay)))), "rewards")
        before = oldest["rewards"].numpy(force=True)
        bought = np.mean([x[:start].mean() for x in latest]) - before[:start].mean()
        gained = np.mean([x[start:].mean() for x in latest]) - before[start:].mean()
        doubt = _CLEARLY * leads.std() / np.sqrt(len(leads))
        if has_stalled and min(leads.mean(), bought) > max(notable, gained, doubt):
            self._steps = min(_GROWTH * self._steps, self._most)


def _episodes(
    rewards: np.ndarray, ended: np.ndarray, from_start: bool, shortest: float
) -> list[tuple[int, np.ndarray]]:
    """Returns the last row and the rewards of each whole episode in these (rows, envs) arrays, in order."""
    starts, episodes = np.full(rewards.shape[1], 0 if from_start else -1), []
    for row, env in zip(*ended.nonzero(), strict=True):
        if 0 <= starts[env] <= row + 1 - shortest:
            episodes.append((row, rewards[starts[env] : row + 1, env]))
        starts[env] = row + 1
    return episodes
