"""What the online recipe needs of a task and its agent, whether the task is control or text."""

from collections.abc import Sequence
from typing import Protocol

from prefrl.config.parts import SlowSettings
from prefrl.core import Agent, Candidates, RewardModel, Trajectory
from prefrl.envs.camera import Camera
from prefrl.envs.watch import Scoreboard
from prefrl.formats.signature import Signature
from prefrl.runs.run import Outcome


class TaskSetup(Outcome, Protocol):
    """The first attributes describe the task. The others exist once `start` has built the agent that plays it."""

    signature: Signature
    has_reward: bool
    centre: bool
    """Whether the mean reward may be subtracted."""
    lengths: tuple[int, int]
    """The lengths of the shortest and the longest fragment."""
    threads: int

    rollout_steps: int
    first_steps: int
    """The steps that must be played before a fragment can be cut."""
    play: Candidates
    scoreboard: Scoreboard
    camera: Camera | None

    def start(self, *, asks: bool, fixed_horizon: bool, filming: SlowSettings | None) -> None:
        """`asks` says whether fragments will be cut, and `filming` how, if a teacher must be able to see them."""

    def agent(self, total_steps: int, demos: Sequence[Trajectory], reward: RewardModel) -> Agent:
        """Returns the agent with the parts of its method, ready for the loop."""

    def figures(self) -> dict[str, float | None]:
        """Returns further metrics."""
