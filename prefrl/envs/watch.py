"""Watches a vector environment for NaN, and keeps the score."""

import logging
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper

from prefrl.envs.batch import VOID, Batch
from prefrl.errors import TrainingError
from prefrl.formats.state import Stateful

logger = logging.getLogger(__name__)

PENALTY = "unscored_penalty"
"""In a vector environment's infos, what was taken off the rewards and does not count towards the score."""


class Scoreboard(Stateful):
    """The true returns of recent episodes, their lengths, and whether they succeeded."""

    _STATE = ("returns", "steps", "successes", "under_way")

    def __init__(self, num_envs: int) -> None:
        self.returns: deque[float] = deque(maxlen=max(10, num_envs))
        self.steps: deque[int] = deque(maxlen=self.returns.maxlen)
        self.successes: deque[bool] = deque(maxlen=self.returns.maxlen)
        self.under_way = 0.0, 0
        """The sum of all rewards and the number of steps, which serve until the first episode finishes."""
        self.unreported = 0
        """How many episodes have finished since the metrics last asked."""

    def take_finished(self) -> int:
        """Returns how many episodes have finished since the last call."""
        count, self.unreported = self.unreported, 0
        return count

    def mean_reward(self) -> float:
        """Returns the mean true reward per step."""
        reward, steps = (sum(self.returns), sum(self.steps)) if self.returns else self.under_way
        return reward / max(steps, 1)

    def hand_over(self) -> tuple[Any, ...]:
        """Empties the scoreboard, and returns its content for the `take_over` of another."""
        news = list(self.returns), list(self.steps), self.under_way, list(self.successes)
        for column in (self.returns, self.steps, self.successes):
            column.clear()
        return news

    def take_over(self, news: Sequence[tuple[Any, ...]]) -> None:
        for returns, steps, _, successes in news:
            self.unreported += len(returns)
            self.returns.extend(returns)
            self.steps.extend(steps)
            self.successes.extend(successes)
        self.under_way = sum(x[2][0] for x in news), sum(x[2][1] for x in news)


class Watch(Stateful, VectorWrapper):
    """Checks each step.

    An episode that reaches `max_steps` plays on, but is scored as finished. One that is cut short is not scored.
    """

    _STATE = ("scoreboard", "_steps", "_scored_steps", "_returns", "_successes")

    def __init__(self, env: VectorEnv, max_steps: int | None = None, success: str | None = None) -> None:
        super().__init__(env)
        self._whole = np.arange(env.num_envs) < cast(Batch, env.unwrapped).whole
        self.scoreboard = Scoreboard(int(self._whole.sum()))
        self.finished: dict[int, float] = {}
        """By environment, the true returns of the episodes (Atari: games) that the last step ended."""
        self.succeeded: set[int] = set()
        """The environments in `finished` in whose episode the info `success` was ever true."""
        self.cut: set[int] = set()
        """The environments in `finished` whose episode reached `max_steps` before its end."""
        self._success, self._success_seen = success, success is None
        self._successes = np.zeros(env.num_envs, bool)
        self._max_steps = max_steps
        self._steps = np.zeros(env.num_envs, int)
        self._returns = np.zeros(env.num_envs)
        self._scored_steps = np.zeros(env.num_envs, int)

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        self._steps[:] = self._scored_steps[:] = self._returns[:] = self._successes[:] = 0
        observations, info = self.env.reset(**options)
        _require_finite(observations, "observation")
        return observations, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        _require_finite(observations, "observation")
        _require_finite(rewards, "reward")
        self._steps += 1
        self._scored_steps += 1
        self._returns += rewards + info.get(PENALTY, 0.0)
        if not self.scoreboard.returns:
            self.scoreboard.under_way = float(self._returns.sum()), int(self._scored_steps.sum())
        ended = terminated | truncated
        over = by_itself = info.get("game_over", ended)
        if self._max_steps:
            over = over | ((self._steps % self._max_steps == 0) & ~info.get(VOID, np.False_))
        over = over & self._whole
        if self._success and self._success in info:
            self._success_seen = True
            self._successes |= info[self._success]
        self.finished = {}
        if ended.any() or over.any():
            for index in np.flatnonzero(ended):
                _require_finite(info["final_obs"][index], "observation")
            self.finished = {int(index): float(self._returns[index]) for index in np.flatnonzero(over)}
            self.cut = set(np.flatnonzero(over & ~by_itself).tolist())
            self.scoreboard.unreported += len(self.finished)
            self.scoreboard.returns.extend(self.finished.values())
            self.scoreboard.steps.extend(self._scored_steps[over].tolist())
            if self._success:
                self._note_successes(over)
                self._successes[ended | over] = False
            self._steps[ended] = self._scored_steps[ended | over] = self._returns[ended | over] = 0
        return observations, rewards, terminated, truncated, info

    def _note_successes(self, over: np.ndarray) -> None:
        self.succeeded = set(np.flatnonzero(over & self._successes).tolist())
        self.scoreboard.successes.extend(self._successes[over].tolist())
        if not self._success_seen:
            self._success_seen = True
            logger.warning(
                "No info of a whole episode had the key env.success=%s, so it counts as a failure.", self._success
            )


def _require_finite(value: Any, name: str) -> None:
    if isinstance(value, Mapping):
        for key, part in value.items():
            _require_finite(part, f"{name} ({key})")
    elif np.asarray(value).dtype.kind == "f" and not np.isfinite(value).all():
        raise TrainingError(f"The environment returned NaN or infinity in its {name}.")
