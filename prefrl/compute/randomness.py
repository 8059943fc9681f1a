"""One random stream per component, so that changing one part of a run leaves the others alone."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode


def derive_seed(seed: int, component: str) -> int:
    """Returns a component's seed.

    It is below 2**30, which leaves ALE's 32-bit seeds room for an offset per environment.
    """
    return int(np.random.SeedSequence([seed, zlib.crc32(component.encode())]).generate_state(1)[0] >> 2)


class GlobalStream:
    """A private state of torch's and NumPy's global generators.

    stable-baselines3, initialisers and dropout draw from those, and take no generator of their own.
    """

    def __init__(self, seed: int, device: torch.device) -> None:
        self._cuda = device if device.type == "cuda" else None
        self._state = (
            np.random.RandomState(seed).get_state(),
            torch.Generator().manual_seed(seed).get_state(),
            torch.Generator(self._cuda).manual_seed(seed).get_state() if self._cuda else None,
        )

    @contextmanager
    def active(self) -> Iterator[None]:
        outer = self._swap(self._state)
        try:
            yield
        finally:
            self._state = self._swap(outer)

    def state_dict(self) -> dict[str, Any]:
        return dict(zip(("numpy", "torch", "cuda"), self._state, strict=True))

    def load_state_dict(self, state: Any) -> None:
        """Loads the state. If it comes from another kind of device, the CUDA generator stays as it is."""
        self._state = state["numpy"], state["torch"], self._state[2] if state["cuda"] is None else state["cuda"]

    def _swap(self, state: Any) -> Any:
        cuda = torch.cuda.get_rng_state(self._cuda) if self._cuda else None
        previous = np.random.get_state(), torch.get_rng_state(), cuda
        np.random.set_state(state[0])
        torch.set_rng_state(state[1])
        if self._cuda:
            torch.cuda.set_rng_state(state[2], self._cuda)
        return previous


class ThreadStream(TorchFunctionMode):
    """Gives the draws that torch makes in one thread a generator of their own. Other threads keep the global one."""

    _DRAWS = frozenset(("bernoulli", "multinomial", "normal", "normal_", "rand", "randint", "randn", "uniform_"))

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._generator = cache(lambda device: torch.Generator(device).manual_seed(seed))

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(function, "__name__", None) in self._DRAWS and not kwargs.get("generator"):
            device = next((x.device for x in args if isinstance(x, torch.Tensor)), kwargs.get("device") or "cpu")
            kwargs = {**kwargs, "generator": self._generator(torch.device(device))}
        return function(*args, **kwargs)
