"""What runs on the cluster: workers that play, and consumers that score and cut."""

import copy
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import ray
import torch

from prefrl.agents.reward_source import RewardSource
from prefrl.agents.sb3.on_policy import OnPolicyAgent
from prefrl.core import RewardModel, Trajectory
from prefrl.envs.watch import Watch
from prefrl.queries.candidates import RecentPlay
from prefrl.sequences import Shards

STEP_COLUMNS = ("actions", "rewards", "episode_starts", "values", "log_probs", "advantages", "returns")
"""The columns of the rollout buffer that a shard carries. They know of no reward but the time-limit bootstrap yet."""


class Worker:
    """Holds environments and a snapshot of the policy."""

    def __init__(self, make: Callable[[], tuple[OnPolicyAgent, Watch]]) -> None:
        self._make = make
        self._parts: tuple[OnPolicyAgent, Watch] | None = None

    @ray.method(num_returns=2)
    def play(self, weights: Mapping[str, np.ndarray]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Plays a rollout, and returns a shard with a row per environment, and a small report."""
        torch.set_num_threads(1)
        # Made here, so that a failure reaches the driver as itself and not as a dead worker.
        agent, env = self._parts = self._parts or self._make()
        started, model = time.perf_counter(), agent.model
        model.policy.load_state_dict({name: torch.tensor(weight) for name, weight in weights.items()})
        pieces = iter(agent.play_rollout())
        shard = {name: getattr(model.rollout_buffer, name).swapaxes(0, 1).copy() for name in STEP_COLUMNS}
        shard["play"] = np.empty(model.n_envs, object)
        for row in range(model.n_envs):
            own = shard["play"][row] = [next(pieces)]
            while sum(map(len, own)) < model.n_steps:
                own.append(next(pieces))
        return shard, {
            "scoreboard": env.scoreboard.hand_over(),
            "bytes": size_of(shard),
            "seconds": time.perf_counter() - started,
        }


class Consumer:
    """Scores its chunk of each rollout, and keeps that play to cut fragments from."""

    def __init__(self, lengths: tuple[int, int], window: int) -> None:
        self._play = RecentPlay(lengths, window)
        self._source = RewardSource()

    def consume(self, chunk: Shards, reward: RewardModel | None) -> dict[str, Any]:
        torch.set_num_threads(1)
        started = time.perf_counter()
        _fetched.clear()
        # Copies: what Ray hands out are views, which would hold whole shards in its store.
        pieces = copy.deepcopy([piece for own in chunk.get()["play"] for piece in own])
        self._play.add(pieces)
        return {
            "learned_rewards": [piece.learned_rewards for piece in self._source.assign(reward, pieces)]
            if reward
            else None,
            "longest": self._play.longest,
            "bytes": sum(_fetched),
            "seconds": time.perf_counter() - started,
        }

    def draw(self, lengths: np.ndarray, seed: int) -> list[Trajectory]:
        return self._play.draw(lengths, np.random.default_rng(seed))


_fetched: list[int] = []


def fetch_counted(future: Any) -> dict[str, Any]:
    shard = ray.get(future)
    _fetched.append(size_of(shard))
    return shard


def size_of(shard: Mapping[str, Any]) -> int:
    played = [[*x.states.values(), x.actions, *x.privileged.values()] for own in shard["play"] for x in own]
    return sum(array.nbytes for arrays in (*played, shard.values()) for array in arrays)
