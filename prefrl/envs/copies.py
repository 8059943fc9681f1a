"""A batch of copies of one environment, in this process or in workers."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from prefrl.envs.batch import Batch
from prefrl.envs.camera import FRAME, fps_of
from prefrl.envs.replayable import MAX_STEPS, Replayable
from prefrl.envs.workers import Workers
from prefrl.formats.signature import Signature

Maker = Callable[[], gym.Env]


class Group:
    """Steps some of a batch's environments in turn. Each method takes a list for the whole batch, if any."""

    def __init__(self, makers: Mapping[int, Maker]) -> None:
        with ExitStack() as opened:
            self._envs = {index: opened.enter_context(Replayable(make())) for index, make in makers.items()}
            self.close = opened.pop_all().close

    def reset(self, seed: int | None) -> list[Any]:
        return [env.reset(seed=None if seed is None else seed + index)[0] for index, env in self._envs.items()]

    def step(self, actions: np.ndarray) -> list[tuple[Any, ...]]:
        rows = []
        for index, env in self._envs.items():
            observation, reward, terminated, truncated, info = env.step(actions[index])
            ending = None
            if terminated or truncated:
                last, observation = observation, env.reset()[0]
                ending = last, env.origin
            rows.append((observation, reward, terminated, truncated, info, ending))
        return rows

    def histories(self) -> list[dict[str, Any]]:
        return [env.history() for env in self._envs.values()]

    def replay(self, histories: Sequence[Mapping[str, Any]]) -> list[Any]:
        return [env.replay(histories[index]) for index, env in self._envs.items()]

    def action_masks(self) -> list[np.ndarray]:
        return [env.get_wrapper_attr("action_masks")() for env in self._envs.values()]

    def render(self) -> list[Any]:
        return [env.render() for env in self._envs.values()]

    def fps(self) -> list[float]:
        return [fps_of(env) for env in self._envs.values()]


class Copies(Batch):
    """With `replayed`, each step's render state says how to play it again. Workers change nothing but the speed."""

    def __init__(self, makers: Sequence[Maker], signature: Signature, workers: int = 0, replayed: bool = False) -> None:
        super().__init__(len(makers), signature.observation_space, signature.action_space)
        shares = np.array_split(np.arange(len(makers)), min(workers, len(makers)) or 1)
        groups = [{index: makers[index] for index in share.tolist()} for share in shares]
        self._members: Group | Workers = (
            Workers(Group, groups, partial(_modules_of, makers[0])) if workers else Group(groups[0])
        )
        self._replayed, self._histories = replayed, list[dict[str, Any]]()
        self._episodes: list[tuple[dict[str, Any], list[Any]]] = []
        self.metadata["render_fps"] = self._call("fps")[0]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observations = self._call("reset", seed)
        self._note_episodes()
        return _stacked(observations), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observations, rewards, terminated, truncated, infos, endings = zip(*self._call("step", actions), strict=True)
        info: dict[str, Any] = {}
        if any(infos):
            info = {key: np.array([x.get(key, False) for x in infos]) for key in set().union(*infos) - {FRAME}}
            info["render_states"] = [x[FRAME] for x in infos if FRAME in x]
        if self._replayed:
            info["render_states"] = [self._noted(*step) for step in zip(self._episodes, actions, strict=True)]
        if any(endings):
            info["final_obs"] = [ending and ending[0] for ending in endings]
            self._episodes = [(x[1], []) if x else episode for episode, x in zip(self._episodes, endings, strict=False)]
        return _stacked(observations), np.array(rewards, float), np.array(terminated), np.array(truncated), info

    def histories(self) -> list[dict[str, Any]]:
        """A checkpoint may follow the closing, for the sake of late labels."""
        if not self.closed:
            self._histories = self._call("histories")
        return self._histories

    def replay(self, histories: Sequence[Mapping[str, Any]]) -> list[Any]:
        reached = self._call("replay", histories)
        self._note_episodes()
        return reached

    def action_masks(self) -> np.ndarray:
        return np.stack(self._call("action_masks"))

    def render(self) -> Any:
        return self._call("render")

    def close_extras(self, **options: Any) -> None:
        self._members.close()

    def _call(self, name: str, *args: Any) -> list[Any]:
        if isinstance(self._members, Group):
            return getattr(self._members, name)(*args)
        return [row for rows in self._members.call(name, *args) for row in rows]

    def _note_episodes(self) -> None:
        if self._replayed:
            histories = self.histories()
            self._episodes = [({"seed": x["seed"], "random": x["random"]}, list(x["actions"])) for x in histories]

    @staticmethod
    def _noted(episode: tuple[dict[str, Any], list[Any]], action: Any) -> tuple[Any, ...] | None:
        origin, actions = episode
        if len(actions) >= MAX_STEPS:
            return None
        actions.append(np.array(action))
        return origin, actions, len(actions)


def _modules_of(make: Maker) -> set[str]:
    """Opens an environment once, and returns the names of the modules that define it."""
    with closing(make()) as env:
        bases = [base for base in type(env.unwrapped).mro() if base not in gym.Env.mro()]
    return {base.__module__ for base in bases} - {"abc"}


def _stacked(observations: Sequence[Any]) -> Any:
    if isinstance(first := observations[0], dict):
        return {key: np.array([single[key] for single in observations]) for key in first}
    return np.array(observations)
