"""An agent of one's own on recorded episodes."""

from collections.abc import Mapping
from typing import Any

from prefrl.agents.custom import CustomPolicy
from prefrl.agents.offline.transitions import OfflineAgent
from prefrl.compute.randomness import GlobalStream
from prefrl.core import Comparisons
from prefrl.episodes import Episodes

_MEMORY_BYTES = 256_000_000


class CustomOffline(OfflineAgent):
    """Each step of the run is one call of the agent's `learn`, with `n_steps` recorded steps."""

    _STATE = ("_rng", "_stream")

    def __init__(self, policy: CustomPolicy, episodes: Episodes, seed: int) -> None:
        super().__init__(episodes, _MEMORY_BYTES, seed)
        self.policy, self._steps, self._stream = policy, policy.n_steps, GlobalStream(seed, policy.device)
        self.comparisons: Comparisons | None = None

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "model": self.policy.model.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.policy.model.load_state_dict(state["model"])

    def _learn(self, progress: float) -> None:
        with self._stream.active():
            self.policy.learn(self._transitions.excerpt(self._steps, self._rng, public=True), self.comparisons)
