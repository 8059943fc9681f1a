"""Puts a `CustomAgent`, which the user has written, in the role of the loop's agent."""

import copy
import math
from collections.abc import Generator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from prefrl.agents.recorder import Recorder
from prefrl.agents.reward_source import RewardSource
from prefrl.agents.roles import CustomAgent, Reset
from prefrl.compute.hardware import Hardware
from prefrl.compute.randomness import GlobalStream
from prefrl.core import RewardModel, Trajectory
from prefrl.errors import TrainingError, UsageError
from prefrl.formats.signature import Signature
from prefrl.formats.storage import AGENT_FILE, save_weights
from prefrl.formats.tree import from_arrays, to_arrays
from prefrl.targets import instantiate, parameters, plain, require_role

_parameters = cache(parameters)

FORMAT = "learner"
"""The name under which an agent of the user's own is stored."""


def make_custom_agent(config: Mapping[str, Any], signature: Signature, hardware: Hardware, seed: int) -> CustomAgent:
    offered = {"observation_space": signature.observation_space, "action_space": signature.action_space}
    with GlobalStream(seed, hardware.device).active():
        agent = instantiate(config, "agent", **offered, device=hardware.device, seed=seed)
    require_role(agent, "agent", CustomAgent)
    return agent


@dataclass(frozen=True)
class OwnPolicy:
    model: CustomAgent
    config: Mapping[str, Any] | None
    """The settings from which the agent was built. It is None for an object that was given in Python."""
    device: torch.device

    def play(self, recorder: Recorder, seed: int, deterministic: bool) -> Generator[None, None, None]:
        """Plays with a copy of the agent, so that its own random stream stays where it is."""
        player = copy.deepcopy(self.model)
        with GlobalStream(seed, self.device).active():
            observations = recorder.reset()
            while True:
                yield
                observations = _step(player, recorder, observations, deterministic)

    def save(self, signature: Signature, directory: Path) -> None:
        header = {"signature": signature.to_json(), "learner": plain(self.config)}
        tensors = {name: torch.tensor(array) for name, array in to_arrays(self.model.state_dict()).items()}
        save_weights(directory / AGENT_FILE, FORMAT, 1, header, tensors)


def restore_policy(
    header: Mapping[str, Any], weights: Mapping[str, torch.Tensor] | None, hardware: Hardware, agent: CustomAgent | None
) -> OwnPolicy:
    """Rebuilds a saved agent, or loads it into `agent`. Without `weights` it is untrained."""
    if agent is None:
        if header["learner"] is None:
            raise UsageError(
                "This agent was built in Python. Build one like it, and call load_agent(run_dir, agent=agent)."
            )
        agent = make_custom_agent(header["learner"], Signature.from_json(header["signature"]), hardware, 0)
    if weights is not None:
        agent.load_state_dict(from_arrays({name: tensor.numpy() for name, tensor in weights.items()}))
    return OwnPolicy(agent, header["learner"], hardware.device)


class OwnAgent:
    """Plays for a user's agent, and hands it each rollout with the learned rewards in place of the true ones."""

    def __init__(self, policy: OwnPolicy, recorder: Recorder, seed: int) -> None:
        self.policy, self._own = policy, policy.model
        if not (isinstance(self._own.n_steps, int) and self._own.n_steps > 0):
            raise UsageError(f"The agent's n_steps must be a whole number, at least 1; got {self._own.n_steps!r}.")
        self.rollout_steps = self._own.n_steps * recorder.num_envs
        self._recorder = recorder
        self._source = RewardSource()
        self._stream = GlobalStream(seed, policy.device)
        self._observations: Any = None

    def collect(self, steps: int) -> list[Trajectory]:
        with self._stream.active():
            return [piece for _ in range(math.ceil(steps / self.rollout_steps)) for piece in self._rollout()]

    def train(self, reward: RewardModel, steps: int, done: int, total: int) -> list[Trajectory]:
        played = []
        with self._stream.active():
            for _ in range(math.ceil(steps / self.rollout_steps)):
                pieces = self._source.assign(reward, self._rollout())
                self._own.learn([replace(piece, privileged={}, render_states=None) for piece in pieces])
                played += pieces
        return played

    def forget_reward(self, reset: Reset | None) -> None:
        """Does nothing, since a user's agent is not told when its reward changes."""

    def state_dict(self) -> dict[str, Any]:
        parts = {"learner": self._own, "recorder": self._recorder, "source": self._source, "stream": self._stream}
        return {name: part.state_dict() for name, part in parts.items()} | {"seen": self._observations}  # type: ignore[attr-defined]

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._own.load_state_dict(state["learner"])
        self._observations = state["seen"] if self._recorder.resume(state["recorder"]) else None
        self._source.load_state_dict(state["source"])
        self._stream.load_state_dict(state["stream"])

    def _rollout(self) -> list[Trajectory]:
        if self._observations is None:
            self._observations = self._recorder.reset()
        for _ in range(self._own.n_steps):
            self._observations = _step(self._own, self._recorder, self._observations, False)
        return self._recorder.take()


def takes_masks(agent: Any) -> bool:
    return "action_masks" in _parameters(getattr(type(agent), "act", agent.act))


def _step(agent: CustomAgent, recorder: Recorder, observations: Any, deterministic: bool) -> Any:
    """Takes the agent's actions, clipped to their bounds, and returns the next observations."""
    masks = {"action_masks": recorder.action_masks()} if takes_masks(agent) else {}
    chosen, space = agent.act(observations, deterministic, **masks), recorder.action_space
    actions = chosen.numpy(force=True) if isinstance(chosen, torch.Tensor) else np.asarray(chosen)
    shape = (recorder.num_envs, *(space.shape or ()))
    if actions.size != math.prod(shape):
        raise UsageError(f"The agent's act must return actions of shape {shape}, not {actions.shape}.")
    if not np.isfinite(actions).all():
        raise TrainingError("The agent's act returned NaN or infinity.")
    actions = actions.reshape(shape)
    return recorder.step(actions.clip(space.low, space.high) if isinstance(space, spaces.Box) else actions)[0]
