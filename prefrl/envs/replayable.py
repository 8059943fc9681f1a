"""An environment's state without pickle: how its episode began, and the actions since."""

import pickle
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from prefrl.compute.randomness import GlobalStream

MAX_STEPS = 100_000
"""Beyond this many steps a replay falls short, and the episode restarts."""


class Replayable(gym.Wrapper):
    """Replaying restores any environment whose episodes follow from `np_random` and the actions."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if isinstance(legacy := self.np_random, np.random.RandomState):  # It may hold back a normal number.
            legacy.set_state({**legacy.get_state(legacy=False), "has_gauss": 0})
        self.origin = {"seed": seed, "random": _bits(self).state if seed is None else None}
        self._actions: list[Any] = []
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        if len(self._actions) < MAX_STEPS:
            self._actions.append(np.array(action))
        return self.env.step(action)

    def history(self) -> dict[str, Any]:
        return {**self.origin, "actions": np.array(self._actions)}

    def replay(self, history: Mapping[str, Any]) -> Any:
        """Returns the observation reached, or None if the episode ends before that."""
        if history["random"] and history["random"]["bit_generator"] == type(_bits(self)).__name__:
            _bits(self).state = history["random"]
        observation, _ = self.reset(seed=history["seed"])
        for action in history["actions"]:
            observation, _, terminated, truncated, _ = self.step(action)
            if terminated or truncated:
                return None
        return observation


class Generators:
    """A private state of the global generators of NumPy, torch and Python."""

    def __init__(self, seed: int) -> None:
        self._stream, self._python = GlobalStream(seed, torch.device("cpu")), random.Random(seed).getstate()

    @contextmanager
    def active(self) -> Iterator[None]:
        outer = random.getstate()
        random.setstate(self._python)
        try:
            with self._stream.active():
                yield
        finally:
            self._python = random.getstate()
            random.setstate(outer)

    def digest(self) -> bytes:
        """Returns bytes that change whenever a number has been drawn."""
        state = self._stream.state_dict()
        return pickle.dumps((state["numpy"], state["torch"].numpy(), self._python))


class PrivateGenerators(gym.Wrapper):
    """Gives a task that draws from the global generators a state of them that follows from each episode's seed.

    Its copies then differ from one another, and play the same in any process. `seed` serves while it is built.
    """

    def __init__(self, make: Callable[[], gym.Env], seed: int) -> None:
        self._generators = Generators(seed)
        with self._generators.active():
            super().__init__(make())

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        bits = _bits(self)
        if seed is not None:  # Such a task often ignores its seed, but the next episodes must follow from it.
            bits.state = type(bits)(seed).state
        self._generators = Generators(int(bits.random_raw()) % 2**32)
        with self._generators.active():
            return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        with self._generators.active():
            return self.env.step(action)


def _bits(env: gym.Env) -> Any:
    """Returns the source of the environment's random numbers. DeepMind Control's is a legacy `RandomState`."""
    generator: Any = env.np_random
    return generator._bit_generator if isinstance(generator, np.random.RandomState) else generator.bit_generator
