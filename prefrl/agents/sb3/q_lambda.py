"""A DQN that learns from λ-returns over stretches of its replay buffer (Daley and Amato 2019)."""

import math
from typing import Any, ClassVar, cast

import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import create_mlp
from stable_baselines3.common.type_aliases import TrainFreq
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from torch import Tensor, nn

from prefrl.agents.sb3 import internals
from prefrl.agents.sb3.buffers import Mirrored, ReplayView, give_replay, observations_in
from prefrl.agents.sb3.persistence import any_allowed, held
from prefrl.compute.encoders import Encoder
from prefrl.formats.signature import is_image
from prefrl.play.replay import Replay

_SCORED_STEPS = 256
"""How many steps the target network takes in one pass."""


class DuelingNetwork(QNetwork):
    """Adds each action's advantage to one value for the state (Wang et al. 2016). Hidden layers are normalised."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        outputs = 1 + int(self.action_space.n)
        layers = create_mlp(
            self.features_dim, outputs, self.net_arch, self.activation_fn, post_linear_modules=[nn.LayerNorm]
        )
        self.q_net = nn.Sequential(*layers)
        with torch.no_grad():  # The highest of several random values would start every return too high.
            for weight in layers[-1].parameters():
                weight.mul_(0.1)
        is_ours = isinstance(self.features_extractor, Encoder)
        self._takes_bytes = is_ours and is_image(self.observation_space) and not self.normalize_images

    def forward(self, obs: Any) -> Tensor:
        encoder = self.features_extractor
        outputs = self.q_net(encoder(obs) if self._takes_bytes else self.extract_features(obs, encoder))
        value, advantages = outputs[:, :1], outputs[:, 1:]
        return value + advantages - advantages.mean(1, keepdim=True)


class DuelingPolicy(DQNPolicy):
    def make_q_net(self) -> QNetwork:
        return DuelingNetwork(**internals.with_new_encoder(self, self.net_args)).to(self.device)


class QLambda(DQN, internals.Persistent):
    """Each round of updates passes once over the latest `train_freq` steps, and over older stretches of that length.

    `trace_decay` is the λ of Peng and Williams (1996). `action_gap` turns on advantage learning (Bellemare et al.
    2016): an action's return is lowered by that share of what the action is thought to lose beside the best one.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": DuelingPolicy,
        "MultiInputPolicy": DuelingPolicy,
    }

    def __init__(
        self, *args: Any, trace_decay: float = 0.6, action_gap: float = 0.0, persistence: float = 1, **settings: Any
    ) -> None:
        if settings.get("n_steps", 1) != 1:
            raise ValueError("trace_decay takes the place of n_steps.")
        self.trace_decay, self.action_gap = trace_decay, action_gap
        self.persistence = persistence
        super().__init__(*args, **settings)

    def explore(self, observations: Any, untrained: bool) -> np.ndarray:
        values, recorder = self.policy.q_net(observations).numpy(force=True), cast(Any, self.env)
        masks = recorder.action_masks() if vars(recorder).get("has_masks") else np.ones(values.shape, bool)
        rate = 1 if untrained else self.exploration_rate
        before = self.noise if len(self.noise) == len(values) else np.full(len(values), -1)
        self.noise = held(before, self.persistence, rate, masks, self.action_space.np_random)
        return np.where(self.noise < 0, np.where(masks, values, -np.inf).argmax(1), self.noise)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> Any:
        """`action_masks` says which choices are allowed, for one observation or for each of a batch."""
        if action_masks is None:
            return super().predict(observation, state, episode_start, deterministic)
        self.policy.set_training_mode(False)
        seen, is_batch = self.policy.obs_to_tensor(observation)
        with torch.no_grad():
            values = self.q_net(seen).numpy(force=True)
        masks, rng = np.reshape(action_masks, values.shape).astype(bool), self.action_space.np_random
        actions = np.where(masks, values, -np.inf).argmax(1)
        if not deterministic:
            actions = np.where(np.random.random(len(masks)) < self.exploration_rate, any_allowed(masks, rng), actions)
        return actions if is_batch else actions.squeeze(0), state

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        optimizer, replay = self.policy.optimizer, self._replay
        internals.begin_updates(self, [optimizer], gradient_steps)
        places = self._stretches(gradient_steps * batch_size)
        real = np.flatnonzero(~replay.void[places])
        chosen = np.resize(np.random.permutation(real), (gradient_steps, batch_size))
        returns = self._returns(places).flatten()[torch.as_tensor(chosen, device=self.device)]
        self.policy.set_training_mode(True)
        for batch, targets in zip(places.ravel()[chosen], returns, strict=True):
            steps = replay.read(batch, *replay.spaces, "actions")
            actions = steps.pop("actions").long()
            values = self.q_net(observations_in(steps)).gather(1, actions)[:, 0]
            optimizer.zero_grad()
            nn.functional.mse_loss(values, targets).backward()
            nn.utils.clip_grad_norm_(self.q_net.parameters(), self.max_grad_norm)
            optimizer.step()

    @property
    def _replay(self) -> Replay:
        return cast(ReplayView, self.replay_buffer).replay

    def prepare(self) -> None:
        if isinstance(give_replay(self, 0.0), Mirrored):
            raise ValueError("it replays stretches from a buffer of its own, which rules out replay_buffer_class")

    def _stretches(self, steps: int) -> np.ndarray:
        """Returns the places of at least `steps` steps, as (length, stretches)."""
        replay = self._replay
        length = min(cast(TrainFreq, self.train_freq).frequency, len(replay))
        count = math.ceil(steps / length)
        ages, envs = np.random.randint([[len(replay) - length + 1], [self.n_envs]], size=(2, count))
        latest = min(self.n_envs, count // 2)
        ages[:latest], envs[:latest] = 0, np.random.permutation(self.n_envs)[:latest]
        return replay.places(ages + np.arange(length)[::-1, None], envs)

    @torch.no_grad()
    def _returns(self, places: np.ndarray) -> Tensor:
        replay = self._replay
        steps = replay.read(places, "rewards", "terminated", "actions", *filter(replay.__contains__, ["next_masks"]))
        following = self._values(places, "next_")
        allowed = following.masked_fill(~steps["next_masks"], -math.inf) if "next_masks" in steps else following
        # Where nothing is allowed, nothing more can be earned.
        best = allowed.amax(-1).nan_to_num(neginf=0.0)
        after, ended = best * ~steps["terminated"], torch.as_tensor(replay.ended[places], device=self.device)
        returns, traces = steps["rewards"] + self.gamma * after, self.gamma * self.trace_decay * ~ended
        for step in reversed(range(len(places) - 1)):
            returns[step] += traces[step] * (returns[step + 1] - after[step])
        if self.action_gap:
            # Most steps start where the one before them ended, which has just been scored.
            first = np.roll(replay.ended[places], 1, 0)
            first[0] = True
            values, index = following.roll(1, 0), torch.as_tensor(np.flatnonzero(first), device=self.device)
            values.flatten(0, 1)[index] = self._values(places[first], "")
            if "masks" in replay:
                values = values.masked_fill(~replay.read(places, "masks")["masks"], -math.inf)
            returns -= self.action_gap * (values.amax(-1) - values.gather(-1, steps["actions"].long())[..., 0])
        return returns

    def _values(self, places: np.ndarray, prefix: str) -> Tensor:
        """Returns the target network's value of each action, along a new last axis."""
        names = [prefix + name for name in self._replay.spaces]
        passes = np.split(places.ravel(), range(_SCORED_STEPS, places.size, _SCORED_STEPS))
        values = [self.q_net_target(observations_in(self._replay.read(part, *names))) for part in passes]
        return torch.cat(values).reshape(*places.shape, -1)
