"""What an agent pursues: a weighted sum of terms, of which the learned reward is the first."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from prefrl.core import Fragment, Reward, RewardModel, Trajectory
from prefrl.formats.state import Stateful

Term = Callable[[Sequence[Trajectory]], np.ndarray]
"""Returns a number for each step of the trajectories, end to end."""

_BONUS_STAGES = 10
"""The bonus falls to zero in this many stages, since each change makes a replay score all its steps again."""
_SAMPLE_PIECES = 256
"""The size of the learned reward is measured on this many pieces of the run's play."""
_PIECES_PER_ROUND = 32
"""Each round offers this many pieces to that sample."""
_PIECE_STEPS = 32
"""A piece has at most this many steps."""
_DRIFT = 1.1
"""The task's reward gets a new weight once its size has changed by this factor."""


@dataclass(frozen=True)
class Objective:
    """One fixed function of steps. The terms are `learned`, `bonus`, `task`, `anchor` and `novelty`.

    The first two are the mean and the deviation over the members of `reward`. `sources` computes the others.
    """

    weights: Mapping[str, float]
    reward: Reward | None = None
    sources: Mapping[str, Term] = field(default_factory=dict)
    version: Any = None
    """A value that is equal only for objectives that give the same rewards."""

    @property
    def context(self) -> int:
        return self.reward.context if self.reward else 1

    @property
    def name(self) -> str:
        """The name of the leading term."""
        return next(iter(self.weights))

    def terms(self, trajectories: Sequence[Trajectory]) -> dict[str, np.ndarray]:
        """Returns the unweighted terms by name, each as (steps,)."""
        terms = {name: source(trajectories) for name, source in self.sources.items()}
        if self.reward:
            members = self.reward.score(trajectories)
            terms["learned"] = members.mean(axis=0)
            terms |= {"bonus": members.std(axis=0)} if "bonus" in self.weights else {}
        return terms

    def total(self, terms: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.array([weight * terms[name] for name, weight in self.weights.items()], np.float32).sum(axis=0)

    def score(self, trajectories: Sequence[Trajectory]) -> np.ndarray:
        """Returns the sum as (1, steps)."""
        return self.total(self.terms(trajectories))[None]


class Scorer(Stateful):
    """Scores one rollout after another, and remembers how each episode's last one ended.

    A reward that depends on history then does not notice where a rollout stops.
    """

    _STATE = ("_tails",)

    def __init__(self) -> None:
        self._tails: dict[int, Trajectory] = {}

    def score(self, objective: Objective, pieces: Sequence[Trajectory]) -> tuple[list[Trajectory], np.ndarray]:
        """Returns the pieces with the learned term as their `learned_rewards`, and the objective's value of each step.

        A void step is shown to no model, and is worth 0.
        """
        real = [piece for piece in pieces if not piece.void]
        extended = [Trajectory.stitch([self._tails[x.episode], x]) if x.episode in self._tails else x for x in real]
        history = objective.context - 1
        self._tails = {x.episode: x.cut(max(len(x) - history, 0), len(x)) for x in extended} if history else {}
        is_real = np.repeat([not piece.void for piece in pieces], [len(piece) for piece in pieces])
        terms = {name: np.zeros(len(is_real), np.float32) for name in objective.weights}
        if real:
            lengths = [(len(whole) - len(piece), len(piece)) for whole, piece in zip(extended, real, strict=True)]
            is_new = np.tile([False, True], len(real)).repeat(np.ravel(lengths))
            for name, values in objective.terms(extended).items():
                terms[name][is_real] = values[is_new]
        if "learned" in terms:
            learned = split_like(pieces, terms["learned"])
            pieces = [replace(x, learned_rewards=rewards) for x, rewards in zip(pieces, learned, strict=True)]
        return list(pieces), objective.total(terms)

    def assign(self, reward: Reward, pieces: Sequence[Trajectory]) -> list[Trajectory]:
        """Returns the pieces with the mean over the members of `reward` as their `learned_rewards`."""
        return self.score(Objective({"learned": 1.0}, reward), pieces)[0]


def split_like(pieces: Sequence[Trajectory], values: np.ndarray) -> list[np.ndarray]:
    """Splits a number for each step into an array for each piece."""
    stops = np.cumsum([len(piece) for piece in pieces]).tolist()
    return [values[stop - len(piece) : stop] for piece, stop in zip(pieces, stops, strict=True)]


class Weighing(Stateful):
    """Gives each round its objective.

    The true reward is brought to the size of the learned one, and `distances` from a first policy are counted in that
    size. A size is the deviation over the run's play. Where episodes end, it is measured from 0, which an ending is
    worth. With `whole`, sizes are those of whole trajectories. `bonus` is that of RUNE (Liang et al. 2022).
    """

    _STATE = ("_rng", "_sample", "_moments", "_ends", "_sizes", "_measured")

    def __init__(
        self,
        seed: int,
        *,
        task_weight: float = 0.0,
        anchor: float = 0.0,
        distances: Term | None = None,
        bonus: float = 0.0,
        whole: bool = False,
    ) -> None:
        self._task_weight, self._anchor, self._bonus, self._whole = task_weight, anchor, bonus, whole
        self._sources: dict[str, Term] = {"task": _true_rewards} if task_weight else {}
        self._sources |= {"anchor": distances} if anchor and distances else {}
        self._rng, self._sample = np.random.default_rng(seed), list[tuple[float, Fragment]]()
        self._moments, self._ends = np.zeros(3), False
        self._sizes, self._measured = (1.0, 1.0), -1
        self._snapshot: Reward | None = None

    @property
    def steers(self) -> bool:
        """Whether the agent has the task's reward or a first policy to go by."""
        return bool(self._sources)

    @property
    def lacks_play(self) -> bool:
        """Whether there are sizes to measure and no play to measure them on, as a fixed reward has no warm-up."""
        return self.steers and not self._sample

    def observe(self, played: Sequence[Trajectory]) -> None:
        if not self.steers:
            return
        real = [piece for piece in played if not piece.void]
        self._ends |= not self._whole and any(piece.terminated for piece in real)
        if self._task_weight:
            self._moments += self._moments_of([piece.privileged["true_reward"] for piece in real])
        lengths = np.array([len(piece) for piece in real])
        for place in self._rng.choice(len(real), _PIECES_PER_ROUND, p=lengths / lengths.sum()):
            piece = real[place]
            if not self._whole:
                start = int(self._rng.integers(max(len(piece) - _PIECE_STEPS, 0) + 1))
                piece = piece.cut(start, min(start + _PIECE_STEPS, len(piece)))
            self._sample.append((self._rng.random(), Fragment.copy_of(replace(piece, render_states=None))))
        self._sample = sorted(self._sample, key=lambda kept: kept[0])[:_SAMPLE_PIECES]

    def objective(self, reward: RewardModel, done: int = 1, total: int = 1) -> Objective:
        """Returns the objective `done` steps into a run of `total`. No later fit of `reward` changes it."""
        if self._snapshot is None or self._snapshot.version != reward.version:
            self._snapshot = getattr(reward, "snapshot", lambda: reward)()
        learned, true = self._measure(reward)
        bonus = self._bonus * max(1 - _BONUS_STAGES * done // total / (_BONUS_STAGES - 1), 0)
        weights = {"learned": 1.0, "bonus": bonus}
        weights |= {"task": self._task_weight * learned / true, "anchor": -self._anchor * learned}
        length = math.hypot(1, self._task_weight, self._anchor)
        weights = {name: weight / length for name, weight in weights.items() if weight}
        return Objective(weights, self._snapshot, self._sources, (reward.version, *weights.values()))

    def _measure(self, reward: RewardModel) -> tuple[float, float]:
        """Returns the sizes of the learned and the true reward. They are measured again if either has changed."""
        true = self._size(self._moments)
        if self._sample and (reward.version != self._measured or not 1 / _DRIFT < true / self._sizes[1] < _DRIFT):
            pieces = [fragment.whole() for _, fragment in self._sample]
            scores = split_like(pieces, reward.score(pieces).mean(axis=0))
            self._sizes, self._measured = (self._size(self._moments_of(scores)), true), reward.version
        return self._sizes

    def _moments_of(self, rewards: Sequence[np.ndarray]) -> np.ndarray:
        values = np.array([x.sum() for x in rewards], float) if self._whole else np.concatenate(rewards, dtype=float)
        return np.array([len(values), values.sum(), np.square(values).sum()])

    def _size(self, moments: np.ndarray) -> float:
        """A constant reward has its own size, and one that has always been 0 has the size 1."""
        mean, square = moments[1:] / max(moments[0], 1)
        variance = square - mean**2
        return math.sqrt(square if self._ends or variance < 1e-9 * square else variance) or 1.0


def _true_rewards(trajectories: Sequence[Trajectory]) -> np.ndarray:
    return np.concatenate([piece.privileged["true_reward"] for piece in trajectories])


@dataclass
class Pursuing(Stateful):
    """Trains an agent without a player, as those of text and of recorded episodes are, on the whole objective."""

    _STATE = ("agent", "weighing")

    agent: Any
    """Its `train` takes any `Reward`."""
    weighing: Weighing

    def collect(self, steps: int) -> list[Trajectory]:
        self.weighing.observe(played := self.agent.collect(steps))
        return played

    def train(self, reward: RewardModel, steps: int, done: int, total: int) -> list[Trajectory]:
        played = self.collect(steps // 2 or 1) if self.weighing.lacks_play else []
        if (left := steps - sum(map(len, played))) > 0:
            trained = self.agent.train(self.weighing.objective(reward), left, done + steps - left, total)
            self.weighing.observe(trained)
            played += trained
        return Scorer().assign(reward, played)
