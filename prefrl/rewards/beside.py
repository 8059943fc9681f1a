"""Fits the reward model on another core while the agent plays."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from prefrl.compute.forked import Forked
from prefrl.core import Comparisons


@contextmanager
def fitted_after(reward: Any, dataset: Comparisons) -> Iterator[None]:
    """Leaves `reward` as it is during the block, and then fits it."""
    yield
    reward.fit(dataset)


@contextmanager
def fitted_beside(reward: Any, dataset: Comparisons) -> Iterator[None]:
    """Does what `fitted_after` does, but another process works out the model's next state during the block."""

    def fitted_state() -> Any:
        reward.fit(dataset)
        return reward.state_dict()

    with closing(Forked(fitted_state)) as fitting:
        yield
        state = fitting()
    if state is None:
        reward.fit(dataset)
    else:
        reward.load_state_dict(state)
