"""Seeking new states until there is a reward to learn from (Lee et al. 2021, PEBBLE)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from gymnasium import Space

from prefrl.agents.roles import ControlAgent, Reset
from prefrl.compute.encoders import Encoder, Standardised, observe, one_hot
from prefrl.compute.hardware import CPU
from prefrl.compute.randomness import GlobalStream
from prefrl.core import Comparisons, RewardModel, Trajectory, from_columns
from prefrl.feedback.orders import count_decided
from prefrl.formats.state import Stateful
from prefrl.sequences import join

_NEIGHBOUR = 5
_REMEMBERED = 2_048
_WIDTH, _RARITY_GAIN = 0.15, 0.1
"""The kernel's width, as a share of the visited states' spread, and what brings the reward to the usual size."""
_STAGES = 10
_ENOUGH, _DECIDED, _DECIDED_SHARE = 15, 5, 0.05
"""Of at least so many answers, fewer than so many and at most this share prefer a side: there is nothing to learn."""
_LAST_SEARCH = 0.7
"""After this share of the run, the agent makes do with the answers that there are."""


class StateEntropy(Stateful):
    """Rewards the distance from the next state to its fifth neighbour among those visited.

    Images are compared through a random, fixed network (Seo et al. 2021, RE3).
    """

    _STATE = ("version", "_rng", "_visited", "_keys", "_unit", "_statistics")

    context = 1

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

    def score(self, trajectories: Sequence[Trajectory]) -> np.ndarray:
        return (self._distances(self._features(trajectories)) / self._unit).log1p().numpy()[None]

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

    def score(self, trajectories: Sequence[Trajectory]) -> np.ndarray:
        surprises = self._surprises(self._features(trajectories))
        return (_RARITY_GAIN * (surprises - self._unit)).clamp(max=1).numpy()[None]

    def _usual(self) -> float:
        return self._surprises(self._visited).mean().item()

    def _surprises(self, features: torch.Tensor) -> torch.Tensor:
        width = _WIDTH * self._visited.var(dim=0, correction=0).sum().sqrt().clamp(min=1e-6)
        return torch.cat([-(torch.cdist(x, self._visited) / -width).logsumexp(dim=1) for x in features.split(512)])


class Pretraining(Stateful):
    """An agent that trains on state entropy: `at_once` in the warm-up, and later while nearly all `answers` tie.

    `total` is the run's steps.
    `warm_start` is shown the play with its intrinsic rewards, so that a reward model can begin as a copy of those.
    """

    _STATE = ("_agent", "_entropy", "_done", "_pretrained")

    def __init__(
        self,
        agent: ControlAgent,
        entropy: StateEntropy,
        total: int,
        reset: Reset | None,
        warm_start: Callable[[Sequence[Trajectory]], None] | None,
        *,
        at_once: bool = True,
        answers: Comparisons | None = None,
    ) -> None:
        self._at_once, self._answers = at_once, answers
        self._agent, self._entropy, self._total = agent, entropy, total
        self._reset, self._warm_start = reset, warm_start
        self._done = 0
        self._pretrained = False

    def collect(self, steps: int) -> list[Trajectory]:
        return self._seek(steps, math.ceil(steps / _STAGES)) if self._at_once else self._agent.collect(steps)

    def _seek(self, steps: int, stage: int) -> list[Trajectory]:
        played: list[Trajectory] = []
        stop = self._done + steps
        while self._done < stop:
            length = min(stage, stop - self._done)
            if self._entropy.version:
                pieces = self._agent.train(cast(RewardModel, self._entropy), length, self._done, self._total)
                self._pretrained = True
                if self._warm_start:
                    self._warm_start([piece for piece in pieces if not piece.void])
            else:
                pieces = self._agent.collect(length)
            self._entropy.visit(pieces)
            self._done += sum(map(len, pieces))
            played += [replace(piece, learned_rewards=None) for piece in pieces]
        return played

    def train(self, reward: RewardModel, steps: int, done: int, total: int) -> list[Trajectory]:
        if done < _LAST_SEARCH * total and self._all_tie():
            if not self._pretrained:
                self._agent.forget_reward(None)
            self._done = done
            return self._seek(steps, steps)
        if self._pretrained:
            self._agent.forget_reward(self._reset)
            self._pretrained = False
        return self._agent.train(reward, steps, done, total)

    def _all_tie(self) -> bool:
        """An agent that has mastered its task makes pairs tie too, so this counts from the start of the run."""
        if (answers := self._answers) is None or not _ENOUGH <= answers.added == len(answers):
            return False
        decided = count_decided(answers)
        return decided < _DECIDED and decided <= _DECIDED_SHARE * len(answers)
