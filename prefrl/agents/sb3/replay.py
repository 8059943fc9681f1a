"""Replay buffers: rewriting their rewards, saving them, and storing their frames once."""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any, cast

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from prefrl.agents.reward_source import RewardSource
from prefrl.core import RewardModel, Trajectory, to_columns
from prefrl.formats.signature import column_spaces, is_image

_SLICE_STEPS = 4_096


def relabel(model: OffPolicyAlgorithm, reward: RewardModel, true: np.ndarray | None = None) -> None:
    """Rewrites every stored reward, in slices that follow the order of play. `true` is laid out as they are."""
    buffer: Any = model.replay_buffer
    order = np.arange(buffer.pos - buffer.size(), buffer.pos) % buffer.buffer_size
    for env in range(buffer.n_envs):
        source, episode = RewardSource(), 0
        for first in range(0, len(order), _SLICE_STEPS):
            rows, pieces = order[first : first + _SLICE_STEPS], []
            for start, stop in pairwise(sorted({0, *np.flatnonzero(buffer.dones[rows, env]) + 1, len(rows)})):
                piece, ends = _played(model, rows[start:stop], env, episode), int(buffer.dones[rows[stop - 1], env])
                if true is not None:
                    piece = replace(piece, privileged={"true_reward": true[rows[start:stop], env]})
                repeats = all(np.array_equal(*column[-2:]) for column in piece.states.values())
                pieces += piece.with_void_end() if ends and repeats and cast(Any, model.env).has_voids else [piece]
                episode += ends
            buffer.rewards[rows, env] = np.concatenate(
                [piece.learned_rewards for piece in source.assign(reward, pieces)]
            )


def _played(model: OffPolicyAlgorithm, rows: np.ndarray, env: int, episode: int) -> Trajectory:
    buffer: Any = model.replay_buffer
    space, action_space = model.observation_space, model.action_space
    before, after = to_columns(buffer.observations), to_columns(buffer.next_observations)
    states = {
        key: np.concatenate([before[key][rows, env], after[key][rows[-1:], env]]).reshape(-1, *part.shape)
        for key, part in column_spaces(space).items()
    }
    actions = buffer.actions[rows, env].reshape(-1, *action_space.shape or ())
    if isinstance(action_space, spaces.Box):  # The buffer holds them scaled to [-1, 1].
        actions = cast(Any, model.env).as_played(model.policy.unscale_action(actions))
    terminated = bool(buffer.dones[rows[-1], env] > buffer.timeouts[rows[-1], env])
    return Trajectory(states, actions, episode=episode, terminated=terminated)


class ScalarBuffer(ReplayBuffer):
    """Gives a scalar observation an axis of length 1, without which stable-baselines3 cannot sample it."""

    def __init__(self, buffer_size: int, observation_space: spaces.Box, *args: Any, **kwargs: Any) -> None:
        super().__init__(buffer_size, _with_axis(observation_space), *args, **kwargs)

    def add(self, obs: Any, next_obs: Any, *args: Any, **kwargs: Any) -> None:
        super().add(obs[:, None], next_obs[:, None], *args, **kwargs)


class ScalarDictBuffer(DictReplayBuffer):
    """Gives the scalar entries of a Dict an axis of length 1."""

    def __init__(self, buffer_size: int, observation_space: spaces.Dict, *args: Any, **kwargs: Any) -> None:
        self._scalars = {key for key, part in observation_space.items() if is_scalar(part)}
        parts = {key: _with_axis(part) if key in self._scalars else part for key, part in observation_space.items()}
        super().__init__(buffer_size, spaces.Dict(parts), *args, **kwargs)

    def add(self, obs: Any, next_obs: Any, *args: Any, **kwargs: Any) -> None:
        obs, next_obs = ({k: x[:, None] if k in self._scalars else x for k, x in y.items()} for y in (obs, next_obs))
        super().add(obs, next_obs, *args, **kwargs)


def buffer_class(space: spaces.Space) -> type[ReplayBuffer] | None:
    """Returns our replay buffer for these observations, or None if the algorithm's own will do."""
    if isinstance(space, spaces.Dict):
        return ScalarDictBuffer if any(map(is_scalar, space.values())) else None
    return FrameBuffer if is_image(space) else ScalarBuffer if is_scalar(space) else None


def is_scalar(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and not space.shape


def _with_axis(space: Any) -> spaces.Box:
    return spaces.Box(space.low[None], space.high[None], dtype=space.dtype)


def replay_state(buffer: ReplayBuffer) -> dict[str, Any]:
    """Returns the filled rows. A frame that several stacks share is saved once, with the index of each use."""
    frames: dict[bytes, int] = {}
    columns = {
        name: column.numbered(buffer.size(), frames) if isinstance(column, _Stacks) else column[: buffer.size()]
        for name, column in _columns(buffer).items()
    }
    return {"columns": columns, "frames": b"".join(frames), "pos": buffer.pos, "full": buffer.full}


def load_replay_state(buffer: ReplayBuffer, state: Mapping[str, Any]) -> None:
    buffer.pos, buffer.full, pixels = state["pos"], state["full"], state["frames"]
    size = math.prod(buffer.obs_shape[1:]) if pixels else 1
    frames = np.array([pixels[start : start + size] for start in range(0, len(pixels), size)], object)
    for name, column in _columns(buffer).items():
        if isinstance(column, _Stacks):
            column.frames[: buffer.size()] = frames[state["columns"][name]]
        else:
            column[: buffer.size()] = state["columns"][name]


def _columns(buffer: ReplayBuffer) -> dict[str, Any]:
    columns = {name: getattr(buffer, name) for name in ("actions", "rewards", "dones", "timeouts")}
    columns |= to_columns(buffer.observations)
    return columns | {f"next_{key}": column for key, column in to_columns(buffer.next_observations).items()}


class FrameBuffer(ReplayBuffer):
    """A replay buffer for images. A frame appears in up to eight stacks of four, and is stored once."""

    def __init__(self, buffer_size: int, observation_space: spaces.Box, *args: Any, **kwargs: Any) -> None:
        super().__init__(buffer_size, spaces.Box(0, 255, (1,), np.uint8), *args, **kwargs)
        self.observation_space, self.obs_shape = observation_space, observation_space.shape
        latest: dict[bytes, bytes] = {}
        self.observations, self.next_observations = (  # type: ignore[assignment]
            _Stacks((self.buffer_size, self.n_envs), observation_space.shape, latest) for _ in range(2)
        )


class _Stacks:
    """Holds references to shared frames, and is indexed by (rows, envs) like the array that it replaces."""

    def __init__(self, size: tuple[int, int], shape: tuple[int, ...], latest: dict[bytes, bytes]) -> None:
        self.frames = np.empty((*size, shape[0]), object)
        self._shape = shape
        self._latest = latest

    def __setitem__(self, row: int, stacks: np.ndarray) -> None:
        frames = [frame.tobytes() for stack in stacks for frame in stack]
        frames = [self._latest.get(frame, frame) for frame in frames]
        self._latest.clear()
        self._latest.update(zip(frames, frames, strict=True))
        self.frames[row] = np.array(frames, object).reshape(len(stacks), -1)

    def numbered(self, rows: int, numbers: dict[bytes, int]) -> np.ndarray:
        used = [numbers.setdefault(frame, len(numbers)) for frame in self.frames[:rows].flat]
        return np.array(used, np.int32).reshape(self.frames[:rows].shape)

    def __getitem__(self, index: Any) -> np.ndarray:
        return np.frombuffer(bytearray().join(self.frames[index].ravel()), np.uint8).reshape(-1, *self._shape)
