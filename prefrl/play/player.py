"""Plays an actor's rollouts and scores them: in turn with the updates, or one rollout ahead of them."""

from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from typing import Any, ClassVar, Protocol

import numpy as np
import torch

from prefrl.compute.hardware import Hardware, torch_threads
from prefrl.compute.randomness import GlobalStream, ThreadStream
from prefrl.envs.watch import Scoreboard
from prefrl.formats.state import Checkpointed, Stateful
from prefrl.play.objective import Objective, Scorer
from prefrl.play.roles import Actor, Copyable, Rollout


class Player(Checkpointed, Protocol):
    """Decides where and when an actor plays. `remote/pool.py` has the one for Ray."""

    def play(self, steps: int, objective: Objective | None) -> Rollout:
        """Returns `steps` steps of each environment, scored by `objective` if there is one."""

    def pause(self, steps: int) -> None:
        """Is told that the learner rests while the reward is fitted, and will then ask for `steps` steps again."""


class PlayerHere(Stateful):
    """Plays in the calling thread, with the learner's own weights."""

    _STATE: ClassVar[tuple[str, ...]] = ("_actor", "_scorer", "_stream")

    def __init__(self, actor: Actor, seed: int, device: torch.device) -> None:
        self._actor, self._scorer, self._stream = actor, Scorer(), GlobalStream(seed, device)

    def play(self, steps: int, objective: Objective | None) -> Rollout:
        with self._stream.active():
            rollout = self._act(steps)
        return self._scored(rollout, objective)

    def pause(self, steps: int) -> None:
        pass

    def _act(self, steps: int) -> Rollout:
        with torch_threads(1):  # Acting is too little work to share, and torch's idle threads would spin against ALE's.
            notes = self._actor.play(steps)
        return Rollout(self._actor.recorder.take(), notes)

    def _scored(self, rollout: Rollout, objective: Objective | None) -> Rollout:
        if objective is None:
            return rollout
        pieces, rewards = self._scorer.score(objective, rollout.pieces)
        return replace(rollout, pieces=pieces, rewards=rewards)


class PlayerAhead(PlayerHere):
    """A copy of the actor plays the next rollout during each update, as in Cleanba (Huang et al. 2023).

    The lag is the same whatever the timing, and without a thread too. The environments write to `scores`, and
    `scoreboard` follows the rollouts that have been handed over.
    """

    _STATE = (*PlayerHere._STATE, "_rng", "scoreboard")
    _actor: Copyable

    def __init__(self, actor: Copyable, seed: int, hardware: Hardware, scores: Scoreboard, threaded: bool) -> None:
        with GlobalStream(seed, hardware.device).active():
            super().__init__(actor.copier()(actor.recorder, Hardware(hardware.device), seed), seed, hardware.device)
        self._original, self._rng = actor, np.random.default_rng(seed)
        self.scoreboard, self._scores = Scoreboard(actor.recorder.num_envs), scores
        self._thread = ThreadPoolExecutor(1, "player", torch.set_num_threads, (1,)) if threaded else None
        self._ahead: deque[Future[dict[str, Any]]] = deque()
        self._learner_threads, self._sharing = max(1, torch.get_num_threads() // 2), ExitStack()

    def play(self, steps: int, objective: Objective | None) -> Rollout:
        if objective:
            self._share_threads()
        played = (self._ahead.popleft() if self._ahead else self._start(steps)).result()
        if not self._ahead:
            self._ahead.append(self._start(steps))
        self.scoreboard.take_over([played["scores"]])
        return self._scored(Rollout(played["pieces"], played["notes"], stale=True), objective)

    def pause(self, steps: int) -> None:
        """Starts a further rollout, whose weights are already known."""
        if len(self._ahead) < 2:
            self._ahead.append(self._start(steps))

    def close(self) -> None:
        self._sharing.close()
        if self._thread:
            self._thread.shutdown()

    def state_dict(self) -> dict[str, Any]:
        ahead = [future.result() for future in self._ahead]  # The actor is at rest once these are played.
        return {**super().state_dict(), "ahead": ahead}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._ahead = deque(map(_finished, state["ahead"]))
        if len(self._ahead) > 1:
            self._share_threads()

    def _share_threads(self) -> None:
        """Keeps torch to half of the threads from the first update on. The long first fit still has them all."""
        if torch.get_num_threads() != self._learner_threads:
            self._sharing.enter_context(torch_threads(self._learner_threads))

    def _start(self, steps: int) -> Future[dict[str, Any]]:
        arguments = steps, self._original.weights(), int(self._rng.integers(2**30))
        if self._thread:
            return self._thread.submit(self._play_with, *arguments)
        with self._stream.active():
            return _finished(self._play_with(*arguments))

    def _play_with(self, steps: int, weights: Any, seed: int) -> dict[str, Any]:
        with nullcontext() if self._actor.has_generator else ThreadStream(seed):
            self._actor.load_weights(weights)
            rollout = self._act(steps)
        return {"pieces": rollout.pieces, "notes": rollout.notes, "scores": self._scores.hand_over()}


def _finished(played: dict[str, Any]) -> Future[dict[str, Any]]:
    future: Future[dict[str, Any]] = Future()
    future.set_result(played)
    return future
