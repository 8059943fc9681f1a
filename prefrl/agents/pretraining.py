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
from prefrl.core import RewardModel, Trajectory, from_columns
from prefrl.formats.state import Stateful
from prefrl.sequences import join

_NEIGHBOUR = 5
_REMEMBERED = 2_048
_STAGES = 10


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
        self._unit = max(self._distances(self._visited).mean().item(), 1e-6)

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


class Pretraining(Stateful):
    """An agent whose `collect` trains on state entropy. `total` is the run's steps.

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
    ) -> None:
        self._agent, self._entropy, self._total = agent, entropy, total
        self._reset, self._warm_start = reset, warm_start
        self._done = 0
        self._pretrained = False

    def collect(self, steps: int) -> list[Trajectory]:
        played: list[Trajectory] = []
        stop, stage = self._done + steps, math.ceil(steps / _STAGES)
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
        if self._pretrained:
            self._agent.forget_reward(self._reset)
            self._pretrained = False
        return self._agent.train(reward, steps, done, total)
