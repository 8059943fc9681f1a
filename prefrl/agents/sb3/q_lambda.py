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
from prefrl.agents.sb3.persistence import held
from prefrl.compute.encoders import Encoder
from prefrl.formats.signature import is_image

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
        own = isinstance(self.features_extractor, Encoder)
        self._takes_bytes = own and is_image(self.observation_space) and not self.normalize_images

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
        best = (self.guide or self.policy).q_net(observations).numpy(force=True)
        rate = 1 if untrained else self.exploration_rate
        before = self.noise if len(self.noise) == len(best) else np.full(len(best), -1)
        self.noise = held(before, self.persistence, rate, best.shape[1])
        return np.where(self.noise < 0, best.argmax(1), self.noise)

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        buffer: Any = self.replay_buffer
        optimizer, count = self.policy.optimizer, gradient_steps * batch_size
        internals.begin_updates(self, [optimizer], gradient_steps)
        rows, envs = self._stretches(count)
        returns = torch.as_tensor(self._returns(rows, envs).ravel(), device=self.device)
        rows, envs = rows.ravel(), envs.ravel()
        self.policy.set_training_mode(True)
        for batch in np.random.permutation(len(rows))[:count].reshape(gradient_steps, batch_size):
            steps = rows[batch], envs[batch]
            actions = torch.as_tensor(buffer.actions[steps], device=self.device).long()
            values = self.q_net(self._read(buffer.observations, *steps)).gather(1, actions)[:, 0]
            optimizer.zero_grad()
            nn.functional.mse_loss(values, returns[batch]).backward()
            nn.utils.clip_grad_norm_(self.q_net.parameters(), self.max_grad_norm)
            optimizer.step()

    def _stretches(self, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the rows and environments, as (length, stretches), of at least so many steps."""
        buffer, frequency = cast(Any, self.replay_buffer), cast(TrainFreq, self.train_freq).frequency
        length = min(frequency, buffer.size())
        count = math.ceil(steps / length)
        ages, envs = (
            np.random.randint(buffer.size() - length + 1, size=count),
            np.random.randint(self.n_envs, size=count),
        )
        latest = min(self.n_envs, count // 2)
        ages[:latest], envs[:latest] = 0, np.random.permutation(self.n_envs)[:latest]
        rows = (buffer.pos - ages + np.arange(-length, 0)[:, None]) % buffer.buffer_size
        return rows, np.broadcast_to(envs, rows.shape)

    @torch.inference_mode()
    def _returns(self, rows: np.ndarray, envs: np.ndarray) -> np.ndarray:
        buffer: Any = self.replay_buffer
        following, ends = self._values(buffer.next_observations, rows, envs), buffer.dones[rows, envs]
        after = following.max(-1) * (1 - ends * (1 - buffer.timeouts[rows, envs]))
        returns, traces = buffer.rewards[rows, envs] + self.gamma * after, self.gamma * self.trace_decay * (1 - ends)
        for step in reversed(range(len(rows) - 1)):
            returns[step] += traces[step] * (returns[step + 1] - after[step])
        if self.action_gap:
            # Most steps start where the one before them ended, which has just been scored.
            values, first = np.roll(following, 1, 0), np.roll(ends, 1, 0).astype(bool)
            first[0] = True
            values[first] = self._values(buffer.observations, rows[first], envs[first])
            taken = np.take_along_axis(values, buffer.actions[rows, envs].astype(np.int64), -1)[..., 0]
            returns -= self.action_gap * (values.max(-1) - taken)
        return returns

    def _values(self, column: Any, rows: np.ndarray, envs: np.ndarray) -> np.ndarray:
        """Returns the target network's value of each action, along a new last axis."""
        cuts = range(_SCORED_STEPS, rows.size, _SCORED_STEPS)
        passes = zip(np.split(rows.ravel(), cuts), np.split(envs.ravel(), cuts), strict=True)
        values = torch.cat([self.q_net_target(self._read(column, *steps)) for steps in passes])
        return values.numpy(force=True).reshape(*rows.shape, -1)

    def _read(self, column: Any, rows: np.ndarray, envs: np.ndarray) -> Any:
        if isinstance(column, dict):
            return {key: self._read(part, rows, envs) for key, part in column.items()}
        return torch.as_tensor(column[rows, envs], device=self.device)
