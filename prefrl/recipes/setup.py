"""What the online recipe needs of a task and its agent, whether it is control, text or recorded."""

from typing import Protocol

from prefrl.config.parts import SlowSettings
from prefrl.core import Agent, Candidates, RewardModel
from prefrl.data.episodes import Episodes
from prefrl.data.sources import Source
from prefrl.envs.camera import Renderer
from prefrl.envs.watch import Scoreboard
from prefrl.formats.signature import Signature
from prefrl.runs.run import Outcome

WITHOUT_REWARD = (
    "A simulated teacher needs the true reward, as does reward=true, but this task has none ({cause}). Use "
    "teacher=human, give your own with teacher._target_=my_module.prefer, or train on stored labels with labels=0 "
    "labels_from=RUN."
)


class TaskSetup(Outcome, Protocol):
    """The first attributes describe the task. The others exist once `start` has built the agent that plays it."""

    plays: bool
    """Whether the agent plays. Otherwise it learns from recorded episodes."""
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
    camera: Renderer | None

    def require_reward(self) -> None:
        """Refuses a task without a true reward, which a simulated teacher and `reward=true` need."""

    def stored_labels(self) -> Source | None:
        """Opens the comparisons that the run is given beforehand."""

    def start(self, *, asks: bool, fixed_horizon: bool, filming: SlowSettings | None) -> None:
        """`asks` says whether fragments will be cut, and `filming` how, if a teacher must be able to see them."""

    def agent(self, total_steps: int, demos: Episodes | None, reward: RewardModel) -> Agent:
        """Returns the agent with the parts of its method, ready for the loop."""

    def figures(self) -> dict[str, float | None]:
        """Returns further metrics."""
