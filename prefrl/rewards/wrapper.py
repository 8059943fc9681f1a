"""A learned reward in anyone's own training code."""

from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import iterate
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from prefrl.core import Trajectory, to_columns
from prefrl.envs.actions import lacks_bounds
from prefrl.envs.frames import PREPARED
from prefrl.envs.observations import Reading
from prefrl.envs.standard import Standard
from prefrl.errors import UsageError
from prefrl.formats.signature import Signature, outline
from prefrl.rewards.ensemble import Ensemble
from prefrl.rewards.saved import load_ensemble

Model = str | Path | Ensemble


class _Scorer:
    """Remembers the latest steps of each environment, and scores one step of them all in a batch."""

    def __init__(self, reward: Model, spaces: tuple[gym.Space, gym.Space], env: Any) -> None:
        self._model = reward if isinstance(reward, Ensemble) else load_ensemble(reward)
        made_for, metadata = self._model.signature, _attribute(env, "metadata") or {}
        _require_repeat(env, made_for.preprocessing.get("action_repeat", 1))
        if "game" in made_for.preprocessing and PREPARED not in metadata:
            raise UsageError("This model reads Atari frames as prefrl prepares them. Use prefrl.make_env(run_dir).")
        shell: gym.Env = gym.Env()
        shell.observation_space, shell.action_space = spaces
        reading = Reading.like(spaces[0], lambda space: space == made_for.observation_space)
        wanted = made_for.action_space
        if lacks_bounds(spaces[1]) and outline(wanted) == outline(spaces[1]):  # The run had an env.action_limit.
            shell.action_space = wanted
        self._standard = standard = Standard(shell, reading, has_reward=False)
        given = Signature(
            standard.observation_space, standard.action_space, metadata.get(PREPARED, made_for.preprocessing)
        )
        given.require(made_for, "The reward model")
        self._pasts: dict[int, tuple[deque[dict[str, np.ndarray]], deque[np.ndarray]]] = {}

    def begin(self, index: int, observation: Any) -> None:
        context = self._model.context
        self._pasts[index] = (
            deque([to_columns(self._standard.convert(observation))], context + 1),
            deque(maxlen=context),
        )

    @torch.inference_mode()
    def score(self, steps: Mapping[int, tuple[Any, Any]], terminated: Any) -> np.ndarray:
        """`steps` has, by environment, the action and the next observation. The other environments get 0."""
        trajectories, rewards = [], np.zeros(len(terminated), np.float32)
        for index, (action, observation) in steps.items():
            states, actions = self._pasts[index]
            actions.append(self._standard.standard_action(action))
            states.append(to_columns(self._standard.convert(observation)))
            columns = {key: np.stack([state[key] for state in states]) for key in states[0]}
            trajectories.append(Trajectory(columns, np.stack(actions), terminated=bool(terminated[index])))
        if trajectories:
            rewards[list(steps)] = self._model.score(trajectories).mean(axis=0)[
                np.cumsum([*map(len, trajectories)]) - 1
            ]
        return rewards


def _require_repeat(env: Any, repeat: int) -> None:
    """A model that was trained with `env.action_repeat` has only seen steps that span that many of the task's."""
    if repeat > 1 and repeat not in (_attribute(env, "action_repeat"), _attribute(env, "num_repeats")):
        raise UsageError(
            f"This reward model scores steps that repeat an action {repeat} times (env.action_repeat), and this "
            f"environment does not. Use prefrl.make_env(run_dir), gymnasium.wrappers.RepeatAction(env, {repeat}), "
            f"or a wrapper of yours with the attribute action_repeat = {repeat}."
        )


def _attribute(env: Any, name: str) -> Any:
    """Returns the attribute of any of the wrappers, or of a batch's first environment, or else None."""
    if isinstance(env, VecEnv):
        return env.get_attr(name, [0])[0] if env.has_attr(name) else None
    if not isinstance(env, VectorEnv):
        return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None
    if hasattr(env, name):
        return getattr(env, name)
    if isinstance(env, VectorWrapper):
        return _attribute(env.env, name)
    # A worker that is asked for an attribute which it lacks would end.
    if isinstance(env, SyncVectorEnv | AsyncVectorEnv) and env.call("has_wrapper_attr", name)[0]:
        return env.call("get_wrapper_attr", name)[0]
    return None


class _ByKind(gym.Wrapper):
    def __new__(cls, env: Any = None, reward: Any = None, *args: Any, **kwargs: Any) -> Any:
        if isinstance(env, VecEnv | VectorEnv):
            return (_OnVecEnv if isinstance(env, VecEnv) else _OnVectorEnv)(env, reward)  # type: ignore[arg-type]
        return super().__new__(cls)


class LearnedReward(_ByKind):
    """Replaces the reward with that of a run's model, or of one from `load_reward`.

    `info["env_reward"]` has the original. A Gymnasium vector environment or a stable-baselines3 `VecEnv` gets a
    wrapper of its own kind, which scores all its environments in one batch.
    """

    def __init__(self, env: gym.Env, reward: Model) -> None:
        super().__init__(env)
        self._scorer = _Scorer(reward, (env.observation_space, env.action_space), env)

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**options)
        self._scorer.begin(0, observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, original, terminated, truncated, info = self.env.step(action)
        reward = float(self._scorer.score({0: (action, observation)}, [terminated])[0])
        return observation, reward, terminated, truncated, {**info, "env_reward": original}


class _OnVectorEnv(VectorWrapper):
    """A step that only resets its environment has the reward 0."""

    def __init__(self, env: VectorEnv, reward: Model) -> None:
        super().__init__(env)
        self._scorer = _Scorer(reward, (env.single_observation_space, env.single_action_space), env)
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._resetting = np.zeros(env.num_envs, bool)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        chosen = (options or {}).get("reset_mask", np.ones(self.num_envs, bool))
        observations, info = self.env.reset(seed=seed, options=options)
        self._begin(list(iterate(self.observation_space, observations)), chosen)
        self._resetting &= ~chosen
        return observations, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observations, original, terminated, truncated, info = self.env.step(actions)
        seen, ended = list(iterate(self.observation_space, observations)), terminated | truncated
        restarted = ended if self._mode is AutoresetMode.SAME_STEP else self._resetting
        steps = {
            index: (action, info["final_obs"][index] if restarted[index] else seen[index])
            for index, action in enumerate(iterate(self.action_space, actions))
            if not self._resetting[index]
        }
        rewards = self._scorer.score(steps, terminated).astype(float)
        self._begin(seen, restarted)
        self._resetting = ended & (self._mode is AutoresetMode.NEXT_STEP)
        info = {**info, "env_reward": original, "_env_reward": np.ones(self.num_envs, bool)}
        return observations, rewards, terminated, truncated, info

    def _begin(self, seen: list[Any], chosen: np.ndarray) -> None:
        for index in np.flatnonzero(chosen).tolist():
            self._scorer.begin(index, seen[index])


class _OnVecEnv(VecEnvWrapper):
    def __init__(self, env: VecEnv, reward: Model) -> None:
        super().__init__(env)
        self._scorer = _Scorer(reward, (env.observation_space, env.action_space), env)

    def reset(self) -> Any:
        observations = self.venv.reset()
        for index in range(self.num_envs):
            self._scorer.begin(index, _row(observations, index))
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = np.array(actions)
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        observations, original, ended, infos = self.venv.step_wait()
        reached = [x["terminal_observation"] if ended[i] else _row(observations, i) for i, x in enumerate(infos)]
        terminated = ended & ~np.array([x.get("TimeLimit.truncated", False) for x in infos], bool)
        rewards = self._scorer.score(dict(enumerate(zip(self._actions, reached, strict=True))), terminated)
        for index in np.flatnonzero(ended).tolist():
            self._scorer.begin(index, _row(observations, index))
        return observations, rewards, ended, [{**x, "env_reward": r} for x, r in zip(infos, original, strict=True)]


def _row(observations: Any, index: int) -> Any:
    return {k: x[index] for k, x in observations.items()} if isinstance(observations, Mapping) else observations[index]
