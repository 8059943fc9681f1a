"""What an agent pursues beside the learned reward: the task's own reward, and staying near the agent that it was."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from prefrl.agents.reward_source import RewardSource
from prefrl.core import Agent, Fragment, RewardModel, Trajectory
from prefrl.formats.state import Stateful

_KEPT, _PER_ROUND, _STEPS = 256, 32, 32
"""The learned reward is measured on so many pieces of the run's play, of which a round offers so many, this long."""
_DRIFT = 1.1
"""The task's reward gets a new gain once its size has changed by this factor, since that costs a relabelling."""


class Objective(Stateful):
    """Adds `task_weight` times the true reward, brought to the size of the learned one, and takes off a `penalty`.

    A size is the deviation over the run's play. Where episodes end, it is measured from 0, which an ending is worth.
    `penalty` returns a number for each step, in such deviations. With `whole`, sizes are those of whole trajectories.
    """

    _STATE = ("version", "_rng", "_sample", "_moments", "_ends", "_sizes", "_measured")

    def __init__(
        self,
        reward: RewardModel,
        seed: int,
        *,
        task_weight: float = 0.0,
        anchor: float = 0.0,
        penalty: Callable[[Sequence[Trajectory]], np.ndarray] | None = None,
        whole: bool = False,
    ) -> None:
        self.reward, self.context, self.version = reward, reward.context, 0
        self.task_weight, self._anchor, self._penalty, self._whole = task_weight, anchor, penalty, whole
        self._rng, self._sample = np.random.default_rng(seed), list[tuple[float, Fragment]]()
        self._moments, self._ends = np.zeros(3), False
        self._sizes, self._measured = (1.0, 1.0), -1

    @property
    def has_seen_play(self) -> bool:
        return bool(self._sample)

    def observe(self, played: Sequence[Trajectory]) -> None:
        real = [piece for piece in played if not piece.void]
        self._ends |= not self._whole and any(piece.terminated for piece in played)
        if self.task_weight:
            self._moments += self._moments_of([piece.privileged["true_reward"] for piece in real])
        lengths = np.array([len(piece) for piece in real])
        for piece in (real[place] for place in self._rng.choice(len(real), _PER_ROUND, p=lengths / lengths.sum())):
            if not self._whole:
                start = self._rng.integers(max(len(piece) - _STEPS, 0) + 1)
                piece = piece.cut(int(start), min(int(start) + _STEPS, len(piece)))
            self._sample.append((self._rng.random(), Fragment.copy_of(replace(piece, render_states=None))))
        self._sample = sorted(self._sample, key=lambda kept: kept[0])[:_KEPT]

    def refresh(self) -> None:
        """Measures both rewards again, if either has changed."""
        true = self._size(self._moments)
        if self.reward.version != self._measured or not 1 / _DRIFT < true / self._sizes[1] < _DRIFT:
            pieces = [replace(x.open(), privileged={"true_reward": y}) for x, y in self._with_true_rewards()]
            scores = np.split(self.reward.score(pieces).mean(axis=0), np.cumsum([*map(len, pieces)])[:-1])
            learned = self._size(self._moments_of(scores))
            self._sizes, self._measured, self.version = (learned, true), self.reward.version, self.version + 1

    def score(self, trajectories: Sequence[Trajectory]) -> np.ndarray:
        rewards, (learned, true) = self.reward.score(trajectories), self._sizes
        if self.task_weight:
            own = np.concatenate([piece.privileged["true_reward"] for piece in trajectories])
            rewards = rewards + self.task_weight * learned / true * own
        if self._penalty and self._anchor:
            rewards = rewards - self._anchor * learned * self._penalty(trajectories)
        return (rewards / math.hypot(1, self.task_weight, self._anchor)).astype(np.float32)

    def _with_true_rewards(self) -> list[tuple[Fragment, np.ndarray]]:
        """`reward=true` needs them, and a task without any gets zeros."""
        return [(x, np.zeros(len(x)) if x.privileged is None else np.asarray(x.true_rewards)) for _, x in self._sample]

    def _moments_of(self, rewards: Sequence[np.ndarray]) -> np.ndarray:
        values = (
            np.array([own.sum() for own in rewards], float) if self._whole else np.concatenate(rewards, dtype=float)
        )
        return np.array([len(values), values.sum(), np.square(values).sum()])

    def _size(self, moments: np.ndarray) -> float:
        """A constant reward has its own size, and one that has always been 0 has the size 1."""
        mean, square = moments[1:] / max(moments[0], 1)
        variance = square - mean**2
        return math.sqrt(square if self._ends or variance < 1e-9 * square else variance) or 1.0


@dataclass
class Pursuing(Stateful):
    """An agent that trains on the objective. The play that it hands back has the learned rewards alone."""

    _STATE = ("agent", "objective")

    agent: Agent
    objective: Objective

    def collect(self, steps: int) -> list[Trajectory]:
        self.objective.observe(played := self.agent.collect(steps))
        return played

    def train(self, reward: RewardModel, steps: int, done: int, total: int) -> list[Trajectory]:
        # A fixed reward has had no warm-up to be measured on.
        played = [] if self.objective.has_seen_play else self.collect(steps // 2 or 1)
        self.objective.refresh()
        if (left := steps - sum(map(len, played))) > 0:
            trained = self.agent.train(cast(RewardModel, self.objective), left, done + steps - left, total)
            self.objective.observe(trained)
            played += trained
        return RewardSource().assign(reward, played)
