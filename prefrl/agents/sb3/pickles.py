"""Reads the numbers in a pickle, without importing or running anything that it names."""

import pickle
from typing import IO, Any

import numpy as np
from gymnasium import Space, spaces

_NUMPY = {"_reconstruct", "_frombuffer", "ndarray", "dtype", "scalar"}


def read_numbers(file: IO[bytes]) -> Any:
    """Returns arrays and plain values as they are. Any other object has only its attributes and its class's name."""
    return _NumbersOnly(file).load()


def read_gym_space(file: IO[bytes]) -> Space:
    """Returns Gymnasium's form of a space of the old `gym` package, which need not be installed."""
    return _converted(read_numbers(file))


def _converted(space: Any) -> Space:
    match type(space).__name__:
        case "Box":
            return spaces.Box(space.low, space.high, dtype=np.dtype(space.dtype).type)
        case "Discrete":
            return spaces.Discrete(space.n, start=getattr(space, "start", 0))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(space.nvec)
        case "MultiBinary":
            return spaces.MultiBinary(space.n)
        case "Dict":
            return spaces.Dict([(key, _converted(part)) for key, part in space.spaces.items()])
    raise TypeError(f"stable-baselines3 has no policy for gym's {type(space).__name__}")


class _Inert:
    """Stands for any class or function that a pickle names. It only keeps the attributes that it is given."""

    def __init__(self, *args: Any) -> None:
        pass

    def __call__(self, *args: Any) -> "_Inert":
        return _Inert()

    def __setitem__(self, key: Any, value: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state if isinstance(state, dict) else {})


class _NumbersOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        is_array = module.partition(".")[0] == "numpy" and name in _NUMPY
        is_plain = is_array or (module, name) == ("collections", "OrderedDict")
        return super().find_class(module, name) if is_plain else type(name, (_Inert,), {})
