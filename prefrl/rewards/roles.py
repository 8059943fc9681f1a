"""What a reward model may offer beyond `core.RewardModel`. A recipe asks for a role, and never for a class."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from prefrl.core import Comparisons, RewardModel, Trajectory
from prefrl.formats.state import Checkpointed


@runtime_checkable
class Saveable(Protocol):
    """A reward model that can be used without the run that made it."""

    def scorer(self) -> RewardModel:
        """Returns the part that scores, without what only training needs. The user gets it back as the reward."""

    def save(self, directory: Path) -> None: ...


@runtime_checkable
class Measured(Protocol):
    def figures(self) -> Mapping[str, float | None]:
        """Returns the metrics of the last fit."""


@runtime_checkable
class WarmStarting(Protocol):
    def imitate(self, trajectories: Sequence[Trajectory]) -> None:
        """Learns, before there are any labels, to predict the rewards in the trajectories' `learned_rewards`."""


@runtime_checkable
class FitsAtOnce(Protocol):
    def fit_all(self, dataset: Comparisons) -> None:
        """Learns from a fixed set of comparisons. `prefrl fit` calls this in place of `fit`, where a model has it."""


@runtime_checkable
class Lagging(Protocol):
    may_lag: bool
    """Whether a fit may put off a costly part of its work until more answers have come. The run sets it."""


class Cache(Checkpointed, Protocol):
    def make_room(self, fragments: int) -> None: ...


@runtime_checkable
class Caching(Protocol):
    """A network that remembers something for each fragment that it is trained on. Members share one cache."""

    fragment_cache: Cache


@runtime_checkable
class Rated(Protocol):
    def separate_rates(self) -> Mapping[Any, float]:
        """Returns the weights of this network that learn at a rate of their own, with that rate."""


def scorer_of(reward: RewardModel) -> RewardModel:
    return reward.scorer() if isinstance(reward, Saveable) else reward
