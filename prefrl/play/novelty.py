"""Seeking new states until there is a reward to learn from (Lee et al. 2021, PEBBLE)."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from gymnasium import Space

from prefrl.compute.encoders import Encoder, Standardised, observe, one_hot
from prefrl.compute.hardware import CPU
from prefrl.compute.randomness import GlobalStream
from prefrl.core import Comparisons, Trajectory, from_columns
from prefrl.feedback.orders import count_decided
from prefrl.formats.state import Stateful
from prefrl.play.objective import Objective
from prefrl.play.roles import Reset
from prefrl.sequences import join

_NEIGHBOUR = 5
_REMEMBERED = 2_048
_WIDTH = 0.15
"""The width of the kernel, as a share of the spread of the visited states."""
_RARITY_GAIN = 0.1
"""This factor brings rarity to the usual size of a learned reward."""
_FEWEST_ANSWERS = 15
"""With fewer answers than this, it is too early to say that they all tie."""
_FEW_DECIDED = 5
"""The search ends once this many answers prefer a side."""
_DECIDED_SHARE = 0.05
"""It also ends once more than this share of them does."""
_LAST_SEARCH = 0.7
"""After this share of the run, the agent makes do with the answers that there are."""


class StateEntropy(Stateful):
    """Rewards the distance from the next state to its fifth neighbour among those visited.

    Images are compared through a random, fixed network (Seo et al. 2021, RE3).
    """

    _STATE = ("version", "_rng", "_visited", "_keys", "_unit", "_statistics")

    def __init__(self, space: Space, seed: int, standardise: bool = False) -> None:
        self.version = 0
        self._space = space
        self._rng = np.random.default_rng(seed)
        with GlobalStream(seed, CPU.device).active():
            self._encoder = Encoder(space, [[16, 6, 4], [16, 4, 2]], 64, standardise=standardise)
        # An encoder without statistics follows from the seed, and is not saved.
        self._statistics = self._encoder if any(isinstance(x, Standardised) for x in self._encoder.parts) else None
        self._visited = torch.empty(0, self._encoder.features_dim)
        self._keys = np.empty(0)
        self._unit = 1.0

    def visit(self, trajectories: Sequence[Trajectory]) -> None:
        """Keeps an even sample of all states so far: those that drew the lowest random keys."""
        if not self.version:  # Later play would move the states that have been visited.
            observe(self._encoder, [x.observations for x in trajectories])
        features = self._features(trajectories)
        keys = np.concatenate([self._keys, self._rng.random(len(features))])
        kept = np.argsort(keys)[:_REMEMBERED]
        self._keys, self._visited = keys[kept], torch.cat([self._visited, features])[kept]
        self.version += 1
        self._unit = self._usual()

    def _usual(self) -> float:
        return max(self._distances(self._visited).mean().item(), 1e-6)

    def __call__(self, trajectories: Sequence[Trajectory]) -> np.ndarray:
        return (self._distances(self._features(trajectories)) / self._unit).log1p().numpy()

    def _distances(self, features: torch.Tensor) -> torch.Tensor:
        rank = min(_NEIGHBOUR, len(self._visited))
        nearest = [torch.cdist(x, self._visited).topk(rank, largest=False).values for x in features.split(512)]
        return torch.cat(nearest)[:, -1]

    @torch.no_grad()
    def _features(self, trajectories: Sequence[Trajectory]) -> torch.Tensor:
        states = join([{key: column[1:] for key, column in x.states.items()} for x in trajectories])
        tensors = {key: torch.from_numpy(column).float() for key, column in states.items()}
        return self._encoder(one_hot(from_columns(tensors), self._space))


class Rarity(StateEntropy):
    """Rewards a next state by how seldom such states were visited, as minus the logarithm of a kernel's density.

    A near neighbour rewards only the frontier itself. This also draws the agent along the way there.
    """

    def __call__(self, trajectories: Sequence[Trajectory]) -> np.ndarray:
        surprises = self._surprises(self._features(trajectories))
        return (_RARITY_GAIN * (surprises - self._unit)).clamp(max=1).numpy()

    def _usual(self) -> float:
        return self._surprises(self._visited).mean().item()

    def _surprises(self, features: torch.Tensor) -> torch.Tensor:
        width = _WIDTH * self._visited.var(dim=0, correction=0).sum().sqrt().clamp(min=1e-6)
        return torch.cat([-(torch.cdist(x, self._visited) / -width).logsumexp(dim=1) for x in features.split(512)])


@dataclass
class Seeking(Stateful):
    """Says when an agent trains on novelty: `at_once` in the warm-up, and later while the reward `is_flat`.

    The learner's values get `reset` when it turns to the learned reward. `warm_start` is shown the play with its
    novelty, so that a reward model can begin as a copy of that.
    """

    _STATE = ("novelty", "active", "done")

    novelty: StateEntropy
    reset: Reset | None
    warm_start: Callable[[Sequence[Trajectory]], None] | None = None
    at_once: bool = True
    is_flat: Callable[[], bool] | None = None
    active: bool = False
    """Whether the learner's values are those of novelty."""
    done: int = 0
    """The step of the run that the search has reached."""

    def objective(self) -> Objective | None:
        """Returns None until some states have been visited."""
        novelty = copy.copy(self.novelty)  # A visit replaces its tensors, and changes none.
        return Objective({"novelty": 1.0}, None, {"novelty": novelty}, novelty.version) if novelty.version else None

    def is_due(self, done: int, total: int) -> bool:
        return self.is_flat is not None and done < _LAST_SEARCH * total and self.is_flat()


def nearly_all_tie(answers: Comparisons) -> bool:
    """An agent that has mastered its task makes pairs tie too, so the ties count from the start of the run."""
    if not _FEWEST_ANSWERS <= answers.added == len(answers):
        return False
    decided = count_decided(answers)
    return decided < _FEW_DECIDED and decided <= _DECIDED_SHARE * len(answers)
