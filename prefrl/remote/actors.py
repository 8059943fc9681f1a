"""What runs on the cluster: workers that play, and consumers that score and cut."""

import copy
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import ray
import torch

from prefrl.compute.hardware import CPU
from prefrl.compute.randomness import GlobalStream
from prefrl.core import Trajectory
from prefrl.envs.watch import Scoreboard
from prefrl.play.objective import Objective, Scorer
from prefrl.play.roles import Copyable, unpacked
from prefrl.queries.candidates import RecentPlay
from prefrl.rewards.ensemble import Ensemble
from prefrl.sequences import Shards

Making = Callable[[], tuple[Copyable, Scoreboard]]
"""Builds a worker's copy of the actor, and returns it with the scoreboard of its environments."""


class Worker:
    """Holds environments and a copy of the actor."""

    def __init__(self, make: Making, seed: int) -> None:
        self._make, self._stream = make, GlobalStream(seed, CPU.device)
        self._parts: tuple[Copyable, Scoreboard] | None = None

    @ray.method(num_returns=2)
    def play(self, steps: int, weights: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """Plays a rollout. It returns a shard with the pieces of each environment, and the rest for the learner."""
        torch.set_num_threads(1)
        # Made here, so that a failure reaches the driver as itself and not as a dead worker.
        actor, scoreboard = self._parts = self._parts or self._make()
        started = time.perf_counter()
        with self._stream.active():
            actor.load_weights(weights)
            notes = actor.play(steps)
        pieces, rows = iter(actor.recorder.take()), np.empty(actor.recorder.num_envs, object)
        for env in range(len(rows)):
            rows[env] = [next(pieces)]
            while sum(map(len, rows[env])) < steps:
                rows[env].append(next(pieces))
        shard = {"play": rows}
        figures = {"bytes": size_of(shard), "seconds": time.perf_counter() - started}
        return shard, {"notes": notes, "scoreboard": scoreboard.hand_over(), **figures}


class Consumer:
    """Scores its chunk of each rollout, and keeps that play to cut fragments from."""

    def __init__(self, lengths: tuple[int, int], window: int) -> None:
        self._play, self._scorer = RecentPlay(lengths, window), Scorer()
        self._objective: Objective | None = None
        self._round: list[Trajectory] = []

    def consume(self, chunk: Shards, objective: bytes | None) -> dict[str, Any]:
        """`objective` is a packed one, or None if it is the same as for the last chunk."""
        torch.set_num_threads(1)
        started = time.perf_counter()
        _fetched.clear()
        if objective:
            self._objective = unpacked(objective, CPU.device)
            if self._objective and isinstance(self._objective.reward, Ensemble):
                self._objective.reward.move(CPU)
        # Copies: what Ray hands out are views, which would hold whole shards in its store.
        pieces, rewards = copy.deepcopy([piece for row in chunk.get()["play"] for piece in row]), None
        self._round += pieces
        if self._objective:
            pieces, rewards = self._scorer.score(self._objective, pieces)
        return {
            "learned_rewards": [piece.learned_rewards for piece in pieces],
            "rewards": rewards,
            "bytes": sum(_fetched),
            "seconds": time.perf_counter() - started,
        }

    def end_round(self) -> int:
        """Adds the round's play to the candidates, and returns the longest fragment that could be cut."""
        self._play.add(self._round)
        self._round = []
        return self._play.longest

    def draw(self, lengths: np.ndarray, seed: int) -> list[Trajectory]:
        return self._play.draw(lengths, np.random.default_rng(seed))


_fetched: list[int] = []


def fetch_counted(future: Any) -> dict[str, Any]:
    shard = ray.get(future)
    _fetched.append(size_of(shard))
    return shard


def size_of(shard: Mapping[str, Any]) -> int:
    played = [[*x.states.values(), x.actions, *x.privileged.values()] for row in shard["play"] for x in row]
    return sum(array.nbytes for arrays in played for array in arrays)
