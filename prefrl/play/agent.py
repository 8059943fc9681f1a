"""The agent of the loop for control tasks: a player plays, an objective scores, and a learner learns."""

import math
from dataclasses import dataclass

from prefrl.compute.randomness import GlobalStream
from prefrl.core import RewardModel, Trajectory
from prefrl.formats.state import Stateful
from prefrl.play.novelty import Seeking
from prefrl.play.objective import Objective, Weighing
from prefrl.play.player import Player
from prefrl.play.roles import Following, Learner

_WARMUP_STAGES = 10
"""A warm-up that seeks new states notes the visited ones this many times."""


@dataclass(kw_only=True)
class PlayingAgent(Stateful):
    _STATE = ("learner", "player", "weighing", "seeking", "explorer", "stream", "_owed")

    learner: Learner
    player: Player
    weighing: Weighing
    stream: GlobalStream
    """The random stream of the updates. A player has its own."""
    num_envs: int
    total_steps: int
    baseline: Following | None = None
    seeking: Seeking | None = None
    explorer: Player | None = None
    """It plays a share `explored_share` of all steps, which the teacher sees and the learner does not."""
    explored_share: float = 0.0
    _owed: float = 0.0

    def collect(self, steps: int) -> list[Trajectory]:
        if self.seeking and self.seeking.at_once:
            return self._explore_after(self._seek(self.seeking, steps, math.ceil(steps / _WARMUP_STAGES)))
        return self._explore_after(self._round(None, steps, 0))

    def train(self, reward: RewardModel, steps: int, done: int, total: int) -> list[Trajectory]:
        if (seeking := self.seeking) and seeking.is_due(done, total):
            seeking.done = done
            return self._explore_after(self._seek(seeking, steps, steps))
        if seeking and seeking.active:
            seeking.active = False
            if seeking.reset:
                with self.stream.active():
                    self.learner.reset_values(seeking.reset)
        played = self._round(None, steps // 2 or 1, done) if any(x.lacks_play for x in self._followers) else []
        if (left := steps - sum(map(len, played))) > 0:
            played += self._round(self.weighing.objective(reward, done, total), left, done + steps - left)
        return self._explore_after(played)

    def _round(self, objective: Objective | None, steps: int, done: int) -> list[Trajectory]:
        """Plays at least `steps` steps in whole rollouts, and lets the learner learn from each."""
        learner, played, learned = self.learner, list[Trajectory](), list[Trajectory]()
        warm_start = self.seeking.warm_start if self.seeking and objective and objective.name == "novelty" else None
        with self.stream.active():
            learner.begin(objective, done, self.total_steps)
        for _ in range(math.ceil(steps / (learner.n_steps * self.num_envs))):
            rollout = self.player.play(learner.n_steps, objective)
            with self.stream.active():
                learner.learn(rollout)
            played += rollout.pieces
            learned += rollout.for_learning() if warm_start else []
        if not objective or done + steps < self.total_steps:  # The final policy keeps the statistics of its training.
            learner.standardise(played)
            if objective:
                self.player.pause(learner.n_steps)
        if warm_start:
            warm_start(learned)
        for follower in self._followers:
            follower.observe(played)
        return played

    @property
    def _followers(self) -> list[Following]:
        return [self.baseline, self.weighing] if self.baseline else [self.weighing]

    def _seek(self, seeking: Seeking, steps: int, stage: int) -> list[Trajectory]:
        played: list[Trajectory] = []
        while (left := steps - sum(map(len, played))) > 0:
            objective = seeking.objective()
            seeking.active |= objective is not None
            seeking.novelty.visit(pieces := self._round(objective, min(stage, left), seeking.done))
            seeking.done += sum(map(len, pieces))
            played += pieces
        return played

    def _explore_after(self, played: list[Trajectory]) -> list[Trajectory]:
        ratio = self.explored_share / (1 - self.explored_share)
        steps, self._owed = divmod(self._owed + ratio * sum(map(len, played)), 1)
        return played + self.explorer.play(int(steps), None).pieces if self.explorer and steps else played
