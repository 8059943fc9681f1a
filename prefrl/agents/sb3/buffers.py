"""Our replay, in the shape in which the algorithms of stable-baselines3 read one."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples

from prefrl.core import Columns, from_columns, to_columns
from prefrl.play.replay import Replay


def give_replay(model: OffPolicyAlgorithm, relabel_after: float) -> Replay:
    """Returns an empty replay from which the model will draw. It may have arrived with true rewards in its own."""
    sizes = max(model.buffer_size // model.n_envs, 1), model.n_envs, model.observation_space, model.device
    if type(model.replay_buffer) in (ReplayBuffer, DictReplayBuffer, NStepReplayBuffer, ReplayView):
        replay = Replay(*sizes, relabel_after)
        model.replay_buffer = ReplayView(
            replay, model.observation_space, model.action_space, model.n_steps, model.gamma
        )
        return replay
    return Mirrored(model.replay_buffer, *sizes, relabel_after)


class ReplayView(ReplayBuffer):
    """Samples returns over `n_steps` steps from a replay, for observations of any space."""

    def __init__(
        self, replay: Replay, observations: spaces.Space, actions: spaces.Space, n_steps: int, gamma: float
    ) -> None:
        self.replay, self.n_steps, self.gamma = replay, n_steps, gamma
        self.observation_space, self.action_space = observations, actions
        self.buffer_size, self.n_envs, self.device = replay.rows, replay.num_envs, replay.device

    def size(self) -> int:
        return len(self.replay)

    def reset(self) -> None:
        self.replay.added = 0

    def sample(self, batch_size: int, env: Any = None) -> Any:
        replay = self.replay
        places, counts = replay.draw(batch_size, self.n_steps)
        discounts = self.gamma ** np.arange(self.n_steps + 1, dtype=np.float32)
        weights = torch.as_tensor(
            np.vstack([discounts[:-1, None] * counts, discounts[counts.sum(0)]]), device=self.device
        )
        before = replay.read(places[0], *replay.spaces, "actions")
        after = replay.read(places[-1], *(f"next_{name}" for name in replay.spaces), "terminated")
        rewards = (replay.read(places, "rewards")["rewards"] * weights[:-1]).sum(0)
        kind = DictReplayBufferSamples if isinstance(self.observation_space, spaces.Dict) else ReplayBufferSamples
        actions, dones = before.pop("actions"), after.pop("terminated").float()
        later = weights[-1, :, None] if self.n_steps > 1 else None
        return kind(observations_in(before), actions, observations_in(after), dones[:, None], rewards[:, None], later)

    def add(self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: list[dict[str, Any]]) -> None:
        """Serves a model that its user trains further with `learn`."""
        ended, cut_off = np.array(done, bool), np.array([info.get("TimeLimit.truncated", False) for info in infos])
        row = to_columns(obs) | {f"next_{name}": column for name, column in to_columns(next_obs).items()}
        row |= {"actions": np.reshape(action, (self.n_envs, -1)), "rewards": reward, "terminated": ended & ~cut_off}
        self.replay.extend(
            {name: np.asarray(x)[None] for name, x in row.items()}, ended[None], np.zeros_like(ended[None])
        )

    def __getattr__(self, name: str) -> Any:
        """Gives copies of the filled rows under the names of a stock buffer's arrays, as (rows, envs, ...)."""
        if name not in _STOCK_ARRAYS:
            raise AttributeError(name)
        return _stock_arrays(self.replay, np.arange(self.size()), [name])[name]


def observations_in(columns: Mapping[str, torch.Tensor]) -> Any:
    """Returns columns of a batch as a policy takes them, which gives a scalar an axis."""
    return from_columns({name.removeprefix("next_"): x if x.ndim > 1 else x[:, None] for name, x in columns.items()})


_STOCK_ARRAYS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")


def _stock_arrays(replay: Replay, rows: np.ndarray, names: Any = _STOCK_ARRAYS) -> dict[str, Any]:
    places, arrays = rows[:, None] * replay.num_envs + np.arange(replay.num_envs), {}

    def read(name: str) -> np.ndarray:
        return replay.read(places, name)[name].numpy(force=True)

    for name in names:
        if name.endswith("observations"):
            arrays[name] = from_columns({key: read(name.removesuffix("observations") + key) for key in replay.spaces})
        elif name in ("dones", "timeouts"):
            arrays[name] = (replay.ended[places] & ((name == "dones") | ~read("terminated"))).astype(np.float32)
        else:
            arrays[name] = read(name)
    return arrays


class Mirrored(Replay):
    """Also fills a replay buffer of the user's own class, which samples in its own way."""

    def __init__(self, buffer: Any, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._buffer = buffer
        buffer.reset()

    def extend(self, columns: Columns, ended: np.ndarray, void: np.ndarray) -> None:
        super().extend(columns, ended, void)
        self._add(np.arange(self.added - len(ended), self.added) % self.rows)
        self._rewrite(np.arange(max(self.added - len(ended) - 1, 0), self.added) % self.rows)

    def relabel(self, *arguments: Any) -> bool:
        if changed := super().relabel(*arguments):
            self._rewrite(np.arange(len(self)))
        return changed

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._add(np.arange(len(self)))
        self._rewrite(np.arange(len(self)))
        self._buffer.pos = self.added % self.rows

    def _add(self, rows: np.ndarray) -> None:
        for row in rows:
            *seen, actions, rewards, dones, _ = _stock_arrays(self, row[None]).values()
            before, after = (from_columns({name: x[0] for name, x in to_columns(side).items()}) for side in seen)
            self._buffer.add(before, after, actions[0], rewards[0], dones[0], [{} for _ in range(self.num_envs)])

    def _rewrite(self, rows: np.ndarray) -> None:
        for name, array in _stock_arrays(self, rows, ("rewards", "dones", "timeouts") * bool(len(rows))).items():
            getattr(self._buffer, name)[rows] = array
