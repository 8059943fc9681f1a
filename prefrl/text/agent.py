"""Leave-one-out REINFORCE with a KL penalty to the starting model (Ahmadian et al. 2024)."""

import copy
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import torch
from torch import nn

from prefrl.compute.hardware import Hardware
from prefrl.compute.randomness import GlobalStream
from prefrl.config.parts import RlooSettings
from prefrl.core import Agent, Reward, Trajectory
from prefrl.envs.watch import Scoreboard
from prefrl.formats.state import Stateful
from prefrl.play.objective import split_like
from prefrl.sequences import Merged
from prefrl.text.adapters import adapt, blocks_of, recomputing
from prefrl.text.conversations import RepetitionPenalty, TopP
from prefrl.text.model import LanguageModel
from prefrl.text.play import Episode, Player, divergences

_RECENT = 128
"""The number of conversations over which the metrics are means."""
_KL_GAIN = 4.0
"""The weight of the KL, relative to the reward, per unit of excess. At 25% over its target, the two weigh the same."""


def leave_one_out(returns: np.ndarray) -> np.ndarray:
    """Returns each of the (prompts, forks) returns minus the mean of the other forks of its prompt."""
    forks = returns.shape[1]
    return (returns - returns.mean(axis=1, keepdims=True)) * forks / (forks - 1)


def excess_penalty(rewards: np.ndarray, kls: np.ndarray, target: float) -> float:
    """Returns what a KL over its target adds to the penalty per nat, from one batch of (prompts, forks).

    It is proportional to the excess and has no memory. A penalty that adds up the excess goes on rising while the
    policy turns, and then takes it far back. Its unit is the spread of the rewards, so it suits any scale of them.
    """
    spread = leave_one_out(kls).std()
    weight = _KL_GAIN * max(kls.mean() / target - 1, 0)
    return float(weight * leave_one_out(rewards).std() / spread) if spread else 0.0


class TextAgent(Agent, Protocol):
    """The role of the agent in a text task. Its constructor is offered `policy`, `player`, `hardware` and `seed`."""

    reference: LanguageModel
    """The starting model, against which evaluation measures the KL."""
    samplers: list[Any]
    scoreboard: Scoreboard

    def figures(self) -> dict[str, Any]:
        """Returns further metrics."""


@dataclass(kw_only=True)
class Rloo(Stateful):
    """The RLOO agent. The settings are documented in `configs/agent/rloo.yaml`."""

    _STATE = ("penalty", "scoreboard", "_groups", "_kls", "_cut", "_rng", "_optimizer")

    settings: RlooSettings
    policy: LanguageModel
    player: Player
    hardware: Hardware
    seed: int
    prompts: int
    """The number of prompts in each update."""

    def __post_init__(self) -> None:
        module, lora = self.policy.module, self.settings.lora
        self.reference = copy.copy(self.policy)
        if lora.rank:  # The reference shares every weight, and is the model without the new adapter.
            shared = {id(weight): weight for name, weight in module.named_parameters() if "lora_" not in name}
            self.reference.module = copy.deepcopy(module, shared).requires_grad_(False)
            with GlobalStream(self.seed, self.hardware.device).active():
                adapt(module, lora, "agent.lora")
        else:
            module.requires_grad_(self.settings.layers is None)
            if self.settings.layers:
                blocks_of(module)[-self.settings.layers :].requires_grad_(True)
            shared = {id(weight): weight for weight in module.parameters() if not weight.requires_grad}
            self.reference.module = copy.deepcopy(module, shared).requires_grad_(False)
        self._learned = {name: weight for name, weight in module.named_parameters() if weight.requires_grad}
        # The optimiser moves float32 copies of narrower weights, which would round most steps away.
        self._weights = {k: x if x.dtype == torch.float32 else x.detach().float() for k, x in self._learned.items()}
        self.samplers: list[Any] = (
            [RepetitionPenalty(self.settings.repetition_penalty)] if self.settings.repetition_penalty else []
        )
        self.samplers += [TopP(self.settings.top_p)] if self.settings.top_p < 1 else []
        self.penalty, self.scoreboard = self.settings.kl_penalty, Scoreboard(_RECENT)
        self._groups = 0
        self._kls: deque[float] = deque(maxlen=_RECENT)
        self._cut: deque[bool] = deque(maxlen=_RECENT)
        self._rng = np.random.default_rng(self.seed)
        self._optimizer = torch.optim.Adam(self._weights.values(), self.settings.learning_rate, fused=True)

    def collect(self, steps: int) -> list[Trajectory]:
        played: list[Trajectory] = []
        while sum(map(len, played)) < steps:
            played += self._rollout()[1]
        return played

    def train(self, reward: Reward, steps: int, done: int, total: int) -> list[Trajectory]:
        played: list[Trajectory] = []
        while (so_far := sum(map(len, played))) < steps:
            episodes, pieces = self._rollout()
            learned = split_like(pieces, reward.score(pieces).mean(axis=0))
            samples = [episode.sample for episode in episodes]
            forks, target = self.settings.forks, self.settings.kl_target
            kls = divergences(samples, self.reference).reshape(-1, forks)
            rewards = np.array([per_step.sum() for per_step in learned]).reshape(-1, forks)
            excess = excess_penalty(rewards, kls, target) if target else 0.0
            self.penalty = self.settings.kl_penalty + excess
            self._optimizer.param_groups[0]["lr"] = self.settings.learning_rate * (
                1 - self.settings.anneal * (done + so_far) / total
            )
            self._update(samples, leave_one_out(rewards - self.settings.kl_penalty * kls).ravel(), excess)
            self._kls.extend(kls.ravel().tolist())
            played += [
                replace(piece, learned_rewards=per_step) for piece, per_step in zip(pieces, learned, strict=True)
            ]
        return played

    def figures(self) -> dict[str, Any]:
        kl = float(np.mean(self._kls)) if self._kls else None
        return {"kl": kl, "kl_penalty": self.penalty, "truncated_share": float(np.mean(self._cut))}

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "weights": self._weights}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        for name, weight in self._weights.items():
            weight.data.copy_(state["weights"][name])
            self._learned[name].data.copy_(weight)

    def _rollout(self) -> tuple[list[Episode], list[Trajectory]]:
        """Plays a batch of prompts. The forks of a prompt share their `episode` number."""
        task = self.player.task
        prompts = [task.training[place] for place in self._rng.integers(len(task.training), size=self.prompts)]
        episodes = self.player.play(self.policy, prompts, self.settings.forks, self._rng, self.samplers)
        pieces = [
            episode.trajectory(self._groups + place // self.settings.forks) for place, episode in enumerate(episodes)
        ]
        self._groups += self.prompts
        self._cut.extend(episode.sample.truncated for episode in episodes)
        if self.player.has_reward:
            self.scoreboard.returns.extend(
                task.returns(np.array([episode.true_reward for episode in episodes])).tolist()
            )
            self.scoreboard.steps.extend(map(len, pieces))
        return episodes, pieces

    def _update(self, samples: Sequence[Merged], advantages: np.ndarray, excess: float) -> None:
        """Updates the policy. `excess` weighs each token's exact KL, as the sampled KL is too noisy for that weight."""
        device, starting = self.hardware.device, self.reference.distributions(samples)
        weights = torch.tensor(advantages / len(samples), dtype=torch.float32, device=device)
        narrow = torch.autocast(device.type, torch.bfloat16, self.hardware.bfloat16)
        with narrow, recomputing(self.policy.module, self.settings.gradient_checkpointing):
            for everything, logprobs, owners in self.policy.distributions(samples):
                loss = (-logprobs * weights[owners]).sum()
                if excess:
                    kl = (everything.exp() * (everything - next(starting)[0])).sum()
                    loss = loss + excess * kl / len(samples)
                loss.backward()
        copies = [
            (weight, self._weights[name]) for name, weight in self._learned.items() if weight is not self._weights[name]
        ]
        for weight, wide in copies:
            wide.grad, weight.grad = None if weight.grad is None else weight.grad.float(), None
        nn.utils.clip_grad_norm_(self._weights.values(), self.settings.max_grad_norm)
        self._optimizer.step()
        self._optimizer.zero_grad()
        for weight, wide in copies:
            weight.data.copy_(wide)
