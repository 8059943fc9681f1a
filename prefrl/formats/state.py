"""What a part must remember for a run to resume."""

from collections import deque
from collections.abc import Mapping
from typing import Any, ClassVar, Protocol, runtime_checkable

import numpy as np


@runtime_checkable
class Checkpointed(Protocol):
    """A part whose state is saved in checkpoints. It may hold numbers, strings, arrays and containers of them."""

    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any) -> object: ...


class Stateful:
    """Provides `state_dict` and `load_state_dict` over the attributes that `_STATE` names.

    The names end up in checkpoints, so a new one needs a line in `formats/migration.py`.
    """

    _STATE: ClassVar[tuple[str, ...]]

    def state_dict(self) -> dict[str, Any]:
        return {name.lstrip("_"): capture(getattr(self, name)) for name in self._STATE}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name in self._STATE:
            setattr(self, name, restore(getattr(self, name), state[name.lstrip("_")]))


def has_state(part: Any) -> bool:
    return isinstance(part, Checkpointed | np.random.Generator)


def capture(part: Any) -> Any:
    """Returns the state of a part. A plain value is its own state."""
    if isinstance(part, Checkpointed):
        return part.state_dict()
    return part.bit_generator.state if isinstance(part, np.random.Generator) else part


def restore(part: Any, state: Any) -> Any:
    """Returns the part with this state. It is the same object where others may hold it, and otherwise a new value."""
    if isinstance(part, Checkpointed):
        part.load_state_dict(state)
        if hasattr(part, "param_groups"):
            _match_layouts(part)
    elif isinstance(part, np.random.Generator):
        part.bit_generator.state = state
    elif isinstance(part, deque):
        part.clear()
        part.extend(state)
    else:
        return state
    return part


def _match_layouts(optimizer: Any) -> None:
    """Gives an optimiser's moments the memory layout of their weights, since a fused optimiser walks raw memory."""
    for weight, moments in optimizer.state.items():
        for name, moment in moments.items():
            if getattr(moment, "shape", None) == weight.shape:
                moments[name] = weight.detach().clone().copy_(moment)
