"""An agent that the user has written: what it must provide, and how it acts, learns and is saved."""

import copy
import math
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from gymnasium import spaces

from prefrl.compute.hardware import CPU, Hardware
from prefrl.compute.randomness import GlobalStream, derive_seed
from prefrl.config.fields import Part
from prefrl.core import Columns, Comparisons, Trajectory
from prefrl.errors import TrainingError, UsageError
from prefrl.formats.signature import Signature
from prefrl.formats.state import Checkpointed
from prefrl.formats.storage import AGENT_FILE, save_weights
from prefrl.formats.tree import from_arrays, to_arrays
from prefrl.play.objective import Objective
from prefrl.play.recorder import Recorder
from prefrl.play.roles import Reset, Rollout, packed, unpacked
from prefrl.targets import instantiate, parameters, plain, require_role

_parameters = cache(parameters)

FORMAT = "learner"
"""The name under which an agent of the user's own is stored."""


class CustomAgent(Checkpointed, Protocol):
    """An agent of one's own. prefrl plays for it, scores the play with the reward model, and checkpoints it."""

    n_steps: int
    """The steps that each environment plays between two calls of `learn`."""

    def act(self, observations: Any, deterministic: bool) -> np.ndarray:
        """Returns an action for each of a batch of observations."""

    def learn(self, trajectories: Sequence[Trajectory]) -> None:
        """Learns from the latest play, which has `learned_rewards`. It also gets `comparisons`, if it names them."""


def make_custom_agent(config: Mapping[str, Any], signature: Signature, hardware: Hardware, seed: int) -> CustomAgent:
    offered = {"observation_space": signature.observation_space, "action_space": signature.action_space}
    with GlobalStream(seed, hardware.device).active():
        agent = instantiate(config, "agent", **offered, device=hardware.device, seed=seed)
    require_role(agent, "agent", CustomAgent)
    return agent


@dataclass(frozen=True)
class CustomPolicy:
    model: CustomAgent
    config: Mapping[str, Any] | None
    """The settings from which the agent was built. It is None for an object that was given in Python."""
    device: torch.device

    @property
    def n_steps(self) -> int:
        if not (isinstance(steps := self.model.n_steps, int) and steps > 0):
            raise UsageError(f"The agent's n_steps must be a whole number, at least 1; got {steps!r}.")
        return steps

    def learn(self, trajectories: Sequence[Trajectory], comparisons: Comparisons | None) -> None:
        self.model.learn(trajectories, **({"comparisons": comparisons} if takes_comparisons(self.model) else {}))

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


def custom_policy(settings: Part, given: Any, signature: Signature, hardware: Hardware, seed: int) -> CustomPolicy:
    """Returns the agent that was `given` in Python, or else the one that the settings name."""
    if given is not None:
        require_role(given, "agent", CustomAgent)
        return CustomPolicy(given, None, hardware.device)
    config = {"_target_": settings.target_, **settings.keywords()}
    return CustomPolicy(
        make_custom_agent(config, signature, hardware, derive_seed(seed, "weights")), config, hardware.device
    )


def restore_policy(
    header: Mapping[str, Any], weights: Mapping[str, torch.Tensor] | None, hardware: Hardware, agent: CustomAgent | None
) -> CustomPolicy:
    """Rebuilds a saved agent, or loads it into `agent`. Without `weights` it is untrained."""
    if agent is None:
        if header["learner"] is None:
            raise UsageError(
                "This agent was built in Python. Build one like it, and call load_agent(run_dir, agent=agent)."
            )
        agent = make_custom_agent(header["learner"], Signature.from_json(header["signature"]), hardware, 0)
    if weights is not None:
        agent.load_state_dict(from_arrays({name: tensor.numpy() for name, tensor in weights.items()}))
    return CustomPolicy(agent, header["learner"], hardware.device)


class CustomActor:
    def __init__(self, agent: CustomAgent, recorder: Recorder) -> None:
        self.recorder, self.has_generator, self._agent = recorder, False, agent
        self._observations: Any = None

    def play(self, steps: int) -> Columns:
        if self._observations is None:
            self._observations = self.recorder.reset()
        for _ in range(steps):
            self._observations = _step(self._agent, self.recorder, self._observations, False)
        return {}

    def copier(self) -> Callable[[Recorder, Hardware, int], "CustomActor"]:
        return partial(_copy_of, packed(self._agent))

    def weights(self) -> bytes:
        return packed(self._agent.state_dict())

    def load_weights(self, weights: bytes) -> None:
        """A generator that the agent holds is seeded afresh, or every copy would repeat the draws of the original."""
        self._agent.load_state_dict(unpacked(weights, CPU.device))
        for value in getattr(self._agent, "__dict__", {}).values():
            if isinstance(value, np.random.Generator):
                value.bit_generator.state = type(value.bit_generator)(int(torch.randint(2**30, ()))).state
            elif isinstance(value, torch.Generator):
                value.manual_seed(int(torch.randint(2**30, ())))

    def state_dict(self) -> dict[str, Any]:
        return {"recorder": self.recorder.state_dict(), "seen": self._observations}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._observations = state["seen"] if self.recorder.resume(state["recorder"]) else None


def _copy_of(agent: bytes, recorder: Recorder, hardware: Hardware, seed: int) -> CustomActor:
    return CustomActor(unpacked(agent, hardware.device), recorder)


class CustomLearner:
    """Hands a user's agent each rollout, with the objective's rewards in place of the true ones."""

    def __init__(self, policy: CustomPolicy, recorder: Recorder) -> None:
        self.policy, self.actor, self.n_steps = policy, CustomActor(policy.model, recorder), policy.n_steps
        self.comparisons: Comparisons | None = None

    def begin(self, objective: Objective | None, done: int, total: int) -> None:
        pass

    def learn(self, rollout: Rollout) -> None:
        if rollout.rewards is not None:
            self.policy.learn(rollout.for_learning(), self.comparisons)

    def standardise(self, played: Sequence[Trajectory]) -> None:
        pass

    def reset_values(self, reset: Reset) -> None:
        """Does nothing, since a user's agent is not told when its reward changes."""

    def state_dict(self) -> dict[str, Any]:
        return {"model": self.policy.model.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.policy.model.load_state_dict(state["model"])


def takes_comparisons(agent: Any) -> bool:
    return "comparisons" in _parameters(getattr(type(agent), "learn", agent.learn))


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
