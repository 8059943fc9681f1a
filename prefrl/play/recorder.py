"""Stands between the environment and the agent: it records the play, and keeps the true reward back."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, cast

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from stable_baselines3.common.vec_env import VecEnv

from prefrl.compute.randomness import derive_seed
from prefrl.core import Trajectory, from_columns, to_columns
from prefrl.envs.batch import VOID, Batch
from prefrl.formats.signature import Signature
from prefrl.formats.state import capture, restore


class Recorder(VecEnv):
    """Hands the algorithm zero rewards, so that the true ones cannot leak, and records the play."""

    def __init__(
        self, env: VectorEnv, seed: int, has_reward: bool, first_episode: int = 0, has_masks: bool = False
    ) -> None:
        self._played_space = actions = env.single_action_space
        if isinstance(actions, spaces.Box) and actions.dtype.kind != "f":  # Agents would cut theirs towards zero.
            actions = spaces.Box(actions.low.astype(np.float32), actions.high.astype(np.float32))
        super().__init__(env.num_envs, env.single_observation_space, actions)
        self._env, self._batch = env, cast(Batch, env.unwrapped)
        self._seed: int | None = seed
        self._has_reward, self.has_masks = has_reward, has_masks
        self._masks: np.ndarray | None = None
        self._next_episode = first_episode
        self._first_seed = seed

    @staticmethod
    def without_env(signature: Signature, num_envs: int) -> "Recorder":
        """Returns one that has only the spaces, for building a model that does not play in this process."""
        return Recorder(Batch(num_envs, signature.observation_space, signature.action_space), 0, False)

    def reset(self) -> Any:
        observations, _ = self._env.reset(seed=self._seed)
        self._seed = self._masks = None
        self._episodes = [self._new_episode() for _ in range(self.num_envs)]
        self._starts = [0] * self.num_envs
        self._begin(_copy(observations))
        return from_columns(self._states[-1])

    def step_async(self, actions: np.ndarray) -> None:
        self._allowed += [self.action_masks()] if self.has_masks else []
        self._actions.append(self.as_played(actions).reshape(self._env.action_space.shape))

    def as_played(self, actions: np.ndarray) -> np.ndarray:
        """Returns a copy of an agent's actions as the environment receives them, rounded if it takes whole numbers."""
        played = self._played_space
        return np.array(actions if self.action_space is played else np.rint(actions), played.dtype)

    def action_masks(self) -> np.ndarray:
        if self._masks is None:
            self._masks = np.array(self._batch.action_masks(), bool)
        return self._masks

    def step_wait(self) -> tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        observations, rewards, terminated, truncated, info = self._env.step(self._actions[-1])
        self._states.append(_copy(observations))
        self._masks = None
        self._rewards.append(np.array(rewards, np.float64))
        self._render_states.append(info.get("render_states", ()))
        ended = terminated | truncated
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for index in np.flatnonzero(ended):
            last = _copy(info["final_obs"][index])
            self._ends[index][len(self._actions)] = last, bool(terminated[index]), VOID in info and info[VOID][index]
            infos[index] = {
                "terminal_observation": from_columns(last),
                "TimeLimit.truncated": not terminated[index],
            }
        return from_columns(self._states[-1]), np.zeros(self.num_envs, np.float32), ended, infos

    def take(self) -> list[Trajectory]:
        """Returns what was played since the last call: all of the first environment, then the second, ..."""
        states = {key: np.stack([state[key] for state in self._states], axis=1) for key in self._states[0]}
        actions, rewards = np.stack(self._actions, axis=1), np.stack(self._rewards, axis=1)
        masks, pieces = np.stack(self._allowed, axis=1) if self.has_masks else None, []
        for index, ends in enumerate(self._ends):
            for start, stop in pairwise(sorted({0, *ends, len(self._actions)})):
                seen = {key: column[index, start : stop + 1] for key, column in states.items()}
                last, terminated, void = ends.get(stop, (None, False, False))
                if last:  # That row is already the next episode's first observation.
                    seen = {key: np.concatenate([column[:-1], last[key][None]]) for key, column in seen.items()}
                privileged = {"true_reward": rewards[index, start:stop]} if self._has_reward else {}
                pieces.append(
                    Trajectory(
                        seen,
                        actions[index, start:stop],
                        privileged,
                        self._episodes[index],
                        self._starts[index],
                        render_states=self._render_states_of(index, start, stop),
                        terminated=terminated,
                        void=bool(void),
                        masks=None if masks is None else masks[index, start:stop],
                    )
                )
                self._starts[index] += stop - start
                if stop in ends:
                    self._episodes[index], self._starts[index] = self._new_episode(), 0
        self.discard()
        return pieces

    def discard(self) -> None:
        self._begin(self._states[-1])

    def state_dict(self) -> dict[str, Any]:
        """Call it between rollouts."""
        return {
            "histories": self._batch.histories(),
            "env": capture(self._env) if hasattr(self._env, "state_dict") else None,
            "observations": self._states[-1],
            "episodes": self._episodes,
            "starts": self._starts,
            "next_episode": self._next_episode,
        }

    def resume(self, state: Mapping[str, Any]) -> bool:
        """Returns whether the episodes could be replayed to where they were. If not, call `reset`."""
        reached, saved = self._batch.replay(state["histories"]), state["observations"]
        if state["env"]:
            restore(self._env, state["env"])
        self._episodes, self._starts, self._next_episode = state["episodes"], state["starts"], state["next_episode"]
        self._begin(saved)
        self._masks = None
        same = bool(reached) and all(
            last is not None and all(np.array_equal(part, saved[key][index]) for key, part in to_columns(last).items())
            for index, last in enumerate(reached)
        )
        if not same:
            self._seed = derive_seed(self._first_seed, f"restart {self._next_episode}")
        return same

    def _render_states_of(self, index: int, start: int, stop: int) -> np.ndarray | None:
        if index >= len(self._render_states[start]) or self._render_states[stop - 1][index] is None:
            return None
        return np.fromiter((render_states[index] for render_states in self._render_states[start:stop]), object)

    def _new_episode(self) -> int:
        self._next_episode += 1
        return self._next_episode - 1

    def _begin(self, state: dict[str, np.ndarray]) -> None:
        self._states = [state]
        self._actions: list[np.ndarray] = []
        self._rewards: list[np.ndarray] = []
        self._allowed: list[np.ndarray] = []
        self._render_states: list[Sequence[Any]] = []
        self._ends: list[dict[int, tuple[dict[str, np.ndarray], bool, bool]]] = [{} for _ in range(self.num_envs)]
        """By environment and step, an episode's last observation, and whether that step terminates and is void."""

    def close(self) -> None:
        self._env.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        if attr_name not in ("render_mode", "action_masks"):
            raise AttributeError(attr_name)
        return [None] * self.num_envs

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        raise AttributeError("An agent has no access to the environments behind the recorder.")

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list[Any]:
        if method_name == "action_masks":
            return list(self.action_masks())
        raise AttributeError("An agent has no access to the environments behind the recorder.")

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs


def _copy(observation: Any) -> dict[str, np.ndarray]:
    return {key: np.array(part) for key, part in to_columns(observation).items()}
