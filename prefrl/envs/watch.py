"""Watches a vector environment for varying horizons and NaN, and keeps the score."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper

from prefrl.errors import TrainingError, UsageError
from prefrl.state import Stateful


def require_fixed_horizon(lengths: Iterable[int]) -> None:
    """Refuses episodes of several lengths (see Gleave et al. 2022, *imitation*)."""
    distinct = sorted(set(lengths))
    if len(distinct) > 1:
        raise UsageError(
            f"Episodes vary in length (from {distinct[0]} to {distinct[-1]} steps). That leaks the task: "
            "a constant reward would teach the agent to last, or to quit, whatever the teacher says. "
            "Fix the length with env.horizon=N and env.on_end=absorb or reset, or accept the leak with "
            "env.allow_variable_horizon=true."
        )


class Tally(Stateful):
    """The true returns of recent episodes."""

    _STATE = ("returns", "steps", "under_way")

    def __init__(self, num_envs: int) -> None:
        self.returns: deque[float] = deque(maxlen=max(10, num_envs))
        self.steps: deque[int] = deque(maxlen=self.returns.maxlen)
        self.under_way = 0.0, 0
        """All rewards and steps, until the first episode finishes."""

    def mean_reward(self) -> float:
        """Per step."""
        reward, steps = (sum(self.returns), sum(self.steps)) if self.returns else self.under_way
        return reward / max(steps, 1)

    def hand_over(self) -> tuple[list[float], list[int], tuple[float, int]]:
        """Empties the tally, for another process's `take_over`."""
        news = list(self.returns), list(self.steps), self.under_way
        self.returns.clear()
        self.steps.clear()
        return news

    def take_over(self, news: Sequence[tuple[list[float], list[int], tuple[float, int]]]) -> None:
        for returns, steps, _ in news:
            self.returns.extend(returns)
            self.steps.extend(steps)
        self.under_way = sum(x[2][0] for x in news), sum(x[2][1] for x in news)


class Watch(Stateful, VectorWrapper):
    """`lengths` are those already seen; with None, episodes may vary.

    An episode that reaches `max_steps` plays on, but is scored as finished.
    """

    _STATE = ("tally", "_lengths", "_steps", "_scored_steps", "_returns")

    def __init__(self, env: VectorEnv, lengths: Iterable[int] | None = None, max_steps: int | None = None) -> None:
        super().__init__(env)
        self.tally = Tally(env.num_envs)
        self.finished: dict[int, float] = {}
        """By environment, the true returns of the episodes (Atari: games) that the last step ended."""
        self._lengths = None if lengths is None else set(lengths)
        self._max_steps = max_steps
        self._steps = np.zeros(env.num_envs, int)
        self._returns = np.zeros(env.num_envs)
        self._scored_steps = np.zeros(env.num_envs, int)

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        self._steps[:] = self._scored_steps[:] = self._returns[:] = 0
        observations, info = self.env.reset(**options)
        _require_finite(observations, "observation")
        return observations, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        _require_finite(observations, "observation")
        _require_finite(rewards, "reward")
        self._steps += 1
        self._scored_steps += 1
        self._returns += rewards
        if not self.tally.returns:
            self.tally.under_way = float(self._returns.sum()), int(self._scored_steps.sum())
        ended = terminated | truncated
        over = info.get("game_over", ended)
        if self._max_steps:
            over = over | (self._steps % self._max_steps == 0)
        self.finished = {}
        if ended.any() or over.any():
            for index in np.flatnonzero(ended):
                _require_finite(info["final_obs"][index], "observation")
            self.finished = {int(index): float(self._returns[index]) for index in np.flatnonzero(over)}
            self.tally.returns.extend(self.finished.values())
            self.tally.steps.extend(self._scored_steps[over].tolist())
            if self._lengths is not None:
                self._lengths.update(self._steps[ended].tolist())
                require_fixed_horizon(self._lengths)
            self._steps[ended] = self._scored_steps[ended | over] = self._returns[ended | over] = 0
        return observations, rewards, terminated, truncated, info


def _require_finite(value: Any, name: str) -> None:
    if isinstance(value, Mapping):
        for key, part in value.items():
            _require_finite(part, f"{name} ({key})")
    elif np.asarray(value).dtype.kind == "f" and not np.isfinite(value).all():
        raise TrainingError(f"The environment returned NaN or infinity in its {name}.")
