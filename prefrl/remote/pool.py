"""The actors of a run, and their replacement when they die."""

import copy
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import ray
from ray.exceptions import GetTimeoutError, ObjectLostError, RayError, RayTaskError

from prefrl.compute.randomness import derive_seed
from prefrl.config.sections import RolloutSettings
from prefrl.core import Pair, Trajectory
from prefrl.envs.watch import Scoreboard
from prefrl.errors import TrainingError
from prefrl.formats.state import Stateful
from prefrl.play.objective import Objective
from prefrl.play.roles import Copyable, Rollout, packed
from prefrl.remote.actors import Consumer, Worker, fetch_counted
from prefrl.sequences import Shards, join

logger = logging.getLogger(__name__)

_ATTEMPTS = 4


class Pool(Stateful):
    """The player on Ray, which also serves as the candidates. Each rollout is played with the newest weights.

    `make(number, envs, seed)` runs on a worker, and builds its environments and its copy of `actor`.
    """

    _STATE = ("_born", "scoreboard", "replaced")

    def __init__(
        self,
        actor: Copyable,
        make: Callable[[int, int, int], Any],
        seed: int,
        settings: RolloutSettings,
        scoreboard: Scoreboard,
        lengths: tuple[int, int],
        window: int,
    ) -> None:
        workers, consumers = settings.workers or 1, settings.consumers
        self.scoreboard = scoreboard
        self.replaced = 0
        self.figures: dict[str, float] = {}
        """The metrics of the last rollout."""
        self._actor, self._make, self._seed, self._timeout = actor, make, seed, settings.timeout
        self._lengths, self._window = lengths, -(-window // consumers)
        self._sizes = [len(share) for share in np.array_split(np.arange(actor.recorder.num_envs), workers)]
        self._workers: list[Any] = [None] * workers
        self._consumers: list[Any] = [None] * consumers
        self._longest = np.zeros(consumers, int)
        self._born = 0
        self._objective: Objective | None = None

    def play(self, steps: int, objective: Objective | None) -> Rollout:
        for _ in range(_ATTEMPTS):
            try:
                return self._rollout(steps, ray.put(self._actor.weights()), objective)
            except ObjectLostError:
                logger.warning("A shard was lost with its node. All episodes start again.")
                self.close()
        raise TrainingError(f"Shards were lost {_ATTEMPTS} times in a row. Check the cluster, then resume.")

    def pause(self, steps: int) -> None:
        pass

    def add(self, trajectories: Sequence[Trajectory]) -> None:
        """Only ends the round, since the consumers have the play already."""
        futures = {place: consumer.end_round.remote() for place, consumer in enumerate(self._consumers) if consumer}
        for place, future in futures.items():
            self._longest[place] = self._result(future, self._consumers, place, time.monotonic() + self._timeout) or 0

    def pairs(self, count: int, rng: np.random.Generator) -> list[Pair]:
        shortest, longest = self._lengths[0], min(self._lengths[1], self._longest.max())
        if longest < shortest:
            return []
        lengths = rng.integers(shortest, longest + 1, count).repeat(2)
        owners = np.array([rng.choice(np.flatnonzero(self._longest >= length)) for length in lengths], int)
        futures = {
            place: self._consumers[place].draw.remote(lengths[owners == place], int(rng.integers(2**30)))
            for place in np.unique(owners).tolist()
        }
        drawn = {}
        for place, future in futures.items():
            if (fragments := self._result(future, self._consumers, place, time.monotonic() + self._timeout)) is None:
                self._longest[place] = 0
                return self.pairs(count, rng)
            drawn[place] = iter(copy.deepcopy(fragments))
        sides = [next(drawn[owner]) for owner in owners.tolist()]
        return list(zip(sides[::2], sides[1::2], strict=True))

    def close(self) -> None:
        for actors in (self._workers, self._consumers):
            for actor in filter(None, actors):
                ray.kill(actor)
            actors[:] = [None] * len(actors)
        self._longest[:] = 0

    def _rollout(self, steps: int, weights: Any, objective: Objective | None) -> Rollout:
        started, futures = time.perf_counter(), [None] * len(self._workers)
        changed, self._objective = objective is not self._objective, objective

        def play(place: int) -> Any:
            if self._workers[place] is None:  # The first worker has the seeds of a local run.
                seed = derive_seed(self._seed, f"worker {self._born}") if self._born else self._seed
                make, self._born = partial(self._make, self._born, self._sizes[place], seed), self._born + 1
                self._workers[place] = _actor(Worker, 1).remote(make, derive_seed(seed, "agent"))
            futures[place], report = self._workers[place].play.remote(steps, weights)
            return report

        def consume(place: int) -> Any:
            if is_new := self._consumers[place] is None:  # They work while the workers wait, so they reserve no CPU.
                self._consumers[place] = _actor(Consumer, 0).remote(self._lengths, self._window)
            return self._consumers[place].consume.remote(
                chunks[place], packed(objective) if changed or is_new else None
            )

        reports = self._each(self._workers, play)
        chunks = Shards(futures, fetch_counted, self._sizes).chunk(len(self._consumers))
        results = self._each(self._consumers, consume)
        fetching = time.perf_counter()
        rows = Shards(futures, ray.get, self._sizes).get()["play"]
        pieces = copy.deepcopy([piece for row in rows for piece in row])
        self.scoreboard.take_over([report["scoreboard"] for report in reports])
        self.figures |= {
            "shard_bytes": max(report["bytes"] for report in reports),
            "consumer_bytes": max(result["bytes"] for result in results),
            "worker_s": max(report["seconds"] for report in reports),
            "consumer_s": max(result["seconds"] for result in results),
            "gather_s": time.perf_counter() - fetching,
            "rollout_s": time.perf_counter() - started,
            "actors_replaced": self.replaced,
        }
        learned = copy.deepcopy([rewards for result in results for rewards in result["learned_rewards"]])
        return Rollout(
            [replace(piece, learned_rewards=rewards) for piece, rewards in zip(pieces, learned, strict=True)],
            join([report["notes"] for report in reports]),
            join([result["rewards"] for result in results]) if objective else None,
        )

    def _each(self, actors: list[Any], start: Callable[[int], Any]) -> list[Any]:
        """Returns the result of one call per actor. Only the calls of actors that have died are made again."""
        results: list[Any] = [None] * len(actors)
        for _ in range(_ATTEMPTS):
            futures = {place: start(place) for place, result in enumerate(results) if result is None}
            deadline = time.monotonic() + self._timeout
            for place, future in futures.items():
                results[place] = self._result(future, actors, place, deadline)
            if all(result is not None for result in results):
                return results
        raise TrainingError(
            f"A Ray actor died or did not answer {_ATTEMPTS} times in a row. Check that the cluster has a free "
            "CPU for each of rollouts.workers, and the same prefrl on every node."
        )

    def _result(self, future: Any, actors: list[Any], place: int, deadline: float) -> Any:
        try:
            return ray.get(future, timeout=max(deadline - time.monotonic(), 0.1))
        except RayTaskError as error:
            raise error.cause from error
        except (RayError, GetTimeoutError) as error:
            role = "worker" if actors is self._workers else "consumer"
            logger.warning("Ray %s %d is gone (%s). Starting another.", role, place, type(error).__name__)
            ray.kill(actors[place])
            actors[place] = None
            self.replaced += 1
            return None


def _actor(kind: type, cpus: int) -> Any:
    return ray.remote(num_cpus=cpus, scheduling_strategy="SPREAD")(kind)
