"""The adapter that makes any algorithm of stable-baselines3 a learner.

It calls the two halves of `learn()` apart, so that schedules span the run and not one round.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.type_aliases import TrainFrequencyUnit
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.her import HerReplayBuffer

from prefrl.agents.sb3 import internals
from prefrl.agents.sb3.actors import OffPolicyActor, OnPolicyActor, Sb3Actor, env_axis
from prefrl.agents.sb3.bounds import drawn_within_bounds
from prefrl.agents.sb3.buffers import ReplayView, give_replay
from prefrl.agents.sb3.critics import Critics
from prefrl.agents.sb3.holding import Hold, values_of
from prefrl.agents.sb3.models import standardise_by, updating
from prefrl.agents.sb3.saved import Sb3Policy
from prefrl.core import OBS, Trajectory, from_columns, to_columns
from prefrl.errors import UsageError
from prefrl.formats.state import capture, restore
from prefrl.play.horizon import Horizon
from prefrl.play.objective import Objective
from prefrl.play.recorder import Recorder
from prefrl.play.roles import Reset, Rollout

_MAX_WEIGHT = 2.0
"""The largest importance weight of a step whose action the newest policy likes more than the actor's copy did."""


class Sb3Learner:
    """With `started`, the policy is one that works, and is held while its values are learned anew."""

    n_steps: int

    def __init__(self, actor: Sb3Actor, started: bool) -> None:
        self.actor, self.model, self.policy = actor, actor.model, Sb3Policy(actor.model)
        self.hold = Hold(actor) if started else None
        self._steps = self._done = self._total = 0
        internals.start_learning(self.model)

    def begin(self, objective: Objective | None, done: int, total: int) -> None:
        self._done, self._total = done, total
        if self.hold:
            if objective and not self.hold.steps and not values_of(self.model.policy):
                self.reset_values(Reset())
            self.hold.begin(objective is not None, total)

    def learn(self, rollout: Rollout) -> None:
        steps = self.n_steps * self.model.n_envs
        self._steps += steps
        self._store(rollout)
        if rollout.rewards is not None:
            with self.hold.freezing() if self.hold else nullcontext(), updating(self.model.policy):
                self._update()
        self._done += steps
        if self.hold:
            self.hold.note(rollout)

    def standardise(self, played: Sequence[Trajectory]) -> None:
        standardise_by(self.model, played)

    def reset_values(self, reset: Reset) -> None:
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        return {"model": internals.model_state(self.model), "hold": capture(self.hold)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        internals.load_model_state(self.model, state["model"])
        restore(self.hold, state["hold"])
        self._steps = self.model.num_timesteps

    def _store(self, rollout: Rollout) -> None:
        raise NotImplementedError

    def _update(self) -> None:
        raise NotImplementedError


class OnPolicyLearner(Sb3Learner):
    """With `anneal_entropy`, the entropy bonus falls to zero over the run, which stable-baselines3 cannot schedule."""

    unlearns = False
    """Whether the policy may have to give up what an earlier stage has taught it."""

    def __init__(
        self,
        model: OnPolicyAlgorithm,
        recorder: Recorder,
        seed: int,
        started: bool = False,
        anneal_entropy: bool = False,
    ) -> None:
        super().__init__(OnPolicyActor(model, recorder, seed), started)
        self.n_steps, self._anneal_entropy = model.n_steps, anneal_entropy

    def reset_values(self, reset: Reset) -> None:
        """Starts the value head afresh, as PrefPPO does after pre-training. The actor keeps what it has learned."""
        policy = self.model.policy
        for network, gain in [(policy.mlp_extractor.value_net, 2**0.5), (policy.value_net, 1.0)]:
            network.apply(partial(policy.init_weights, gain=gain))
            for weight in network.parameters():
                policy.optimizer.state.pop(weight, None)

    def _store(self, rollout: Rollout) -> None:
        model, buffer, notes = self.model, self.model.rollout_buffer, dict(rollout.notes)
        model.num_timesteps = self._steps
        if rollout.rewards is None:
            return
        last = {name.removeprefix("last_"): notes.pop(name) for name in list(notes) if name.startswith("last_")}
        arrays = {name: np.require(x.swapaxes(0, env_axis(name)), requirements=["C", "W"]) for name, x in notes.items()}
        seen = from_columns({name: arrays.pop(name) for name in list(arrays) if name.partition(".")[0] == OBS})
        if rollout.stale:
            buffer.reset()
        vars(buffer).update(arrays, observations=seen, pos=buffer.buffer_size, full=True, generator_ready=False)
        rewards = rollout.rewards.reshape(model.n_envs, -1).T
        if rollout.stale and not hasattr(model.policy, "lstm_actor"):
            buffer.rewards += rewards
            self._estimate_again(last.pop("dones"), from_columns(last))
        else:
            add_rewards(buffer, rewards)

    @torch.no_grad()
    def _estimate_again(self, dones: np.ndarray, last_seen: Any) -> None:
        """Estimates advantages with the newest weights, as in decoupled PPO (Hilton et al. 2022).

        Clipping around the weights that played would leave each update only what the last had not used up.
        """
        model, buffer, policy = self.model, self.model.rollout_buffer, self.model.policy

        def flat(column: np.ndarray) -> torch.Tensor:
            return torch.as_tensor(column.reshape(-1, *column.shape[2:]), device=model.device)

        seen = from_columns({name: flat(x) for name, x in to_columns(buffer.observations).items()})
        actions = (
            flat(buffer.actions)[:, 0] if isinstance(model.action_space, spaces.Discrete) else flat(buffer.actions)
        )
        masks = {"action_masks": flat(buffer.action_masks)} if hasattr(buffer, "action_masks") else {}
        with updating(policy):
            if model.use_sde:
                policy.reset_noise(len(actions))
            values, log_probs, _ = policy.evaluate_actions(seen, actions, **masks)
            last_values = policy.predict_values(obs_as_tensor(last_seen, model.device))
        played = buffer.log_probs
        buffer.values, buffer.log_probs = (x.numpy(force=True).reshape(played.shape) for x in (values, log_probs))
        buffer.compute_returns_and_advantage(last_values, dones)
        buffer.advantages *= np.minimum(np.exp(buffer.log_probs - played), _MAX_WEIGHT)

    def _update(self) -> None:
        model, entropy = self.model, self.model.ent_coef
        internals.set_progress(model, self._done, self._total)
        model.ent_coef = entropy * (1 - self._anneal_entropy * self._done / self._total)
        try:
            with drawn_within_bounds(model.policy) if self.unlearns else nullcontext():
                model.train()
        finally:
            model.ent_coef = entropy


def add_rewards(buffer: RolloutBuffer, rewards: np.ndarray) -> None:
    """Adds (steps, envs) rewards to a rollout that was played with none but the bootstrap at a time limit.

    Its advantages have been estimated already. They are linear in the rewards, so each gains their discounted sum.
    """
    sums, decays = rewards.astype(np.float32), buffer.gamma * buffer.gae_lambda * (1 - buffer.episode_starts)
    for step in reversed(range(len(sums) - 1)):
        sums[step] += decays[step + 1] * sums[step + 1]
    buffer.rewards += rewards
    buffer.advantages += sums
    buffer.returns += sums


class OffPolicyLearner(Sb3Learner):
    """With `max_gamma`, the discount rises as far as that if the agent turns out to be short-sighted."""

    def __init__(
        self,
        model: OffPolicyAlgorithm,
        recorder: Recorder,
        seed: int,
        started: bool = False,
        relabel_after: float = 0,
        max_gamma: float | None = None,
    ) -> None:
        frequency: Any = model.train_freq
        if frequency.unit != TrainFrequencyUnit.STEP:
            raise UsageError("The agent's train_freq must count steps, not episodes.")
        if model.env is not recorder:
            raise UsageError(
                "An agent with a replay sees single observations, which rules out agent.memory. Add agent=ppo."
            )
        if model.optimize_memory_usage or isinstance(model.replay_buffer, HerReplayBuffer):
            raise UsageError(
                "Relabelling needs each step in the replay as it was played, which rules out optimize_memory_usage "
                "and HerReplayBuffer."
            )
        if model.buffer_size // model.n_envs < frequency.frequency:
            raise UsageError(f"agent.buffer_size={model.buffer_size} cannot hold the steps between two updates.")
        super().__init__(OffPolicyActor(model, recorder, seed), started)
        self.n_steps, self.replay = frequency.frequency, give_replay(model, relabel_after)
        self._owed_updates = 0
        self._horizon = (
            Horizon(model.gamma, max_gamma, model.n_steps) if max_gamma and max_gamma > model.gamma else None
        )

    def begin(self, objective: Objective | None, done: int, total: int) -> None:
        super().begin(objective, done, total)
        # Schedules read this at each step. They stay at their start while there is nothing to learn from.
        internals.set_total_steps(self.model, total if objective else math.inf)
        if objective:
            self.replay.relabel(objective, self._as_played)
            if self._horizon and objective.name == "learned":
                self._look_further(self._horizon)
            if self._owed_updates:
                with updating(self.model.policy):
                    self.model.train(batch_size=self.model.batch_size, gradient_steps=self._owed_updates)
                self._owed_updates = 0

    def reset_values(self, reset: Reset) -> None:
        """Starts the critics afresh, as PEBBLE does after pre-training. An actor keeps what it has learned."""
        policy = self.model.policy
        if not (name := "critic" if hasattr(policy, "critic") else values_of(policy)):
            return
        self._owed_updates, critic = reset.updates, getattr(policy, name)
        encoder = set(critic.features_extractor.modules())
        for layer in critic.modules():
            if isinstance(layer, torch.nn.Linear | Critics) and layer not in encoder:
                layer.reset_parameters()
        (getattr(critic, "optimizer", None) or policy.optimizer).state.clear()
        if target := getattr(policy, f"{name}_target", None):
            target.load_state_dict(critic.state_dict())

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"replay": self.replay.state_dict(), "horizon": capture(self._horizon)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.replay.load_state_dict(state["replay"])
        if self._horizon:
            self._horizon.load_state_dict(state["horizon"])

    def _look_further(self, horizon: Horizon) -> None:
        horizon.adapt(self.replay)
        vars(self.model).update(gamma=horizon.gamma, n_steps=horizon.n_steps)
        if isinstance(view := self.model.replay_buffer, ReplayView):
            view.gamma, view.n_steps = horizon.gamma, horizon.n_steps

    def _as_played(self, actions: np.ndarray) -> np.ndarray:
        space = self.model.action_space
        actions = actions.reshape(-1, *space.shape)
        unscaled = self.model.policy.unscale_action(actions) if isinstance(space, spaces.Box) else actions
        return self.actor.recorder.as_played(unscaled)

    def _store(self, rollout: Rollout) -> None:
        internals.catch_up(self.model, self._steps)
        self.replay.add(rollout)

    def _update(self) -> None:
        model = self.model
        updates = model.gradient_steps if model.gradient_steps >= 0 else self.n_steps * model.n_envs
        if updates and model.num_timesteps > model.learning_starts:
            model.train(batch_size=model.batch_size, gradient_steps=updates)
