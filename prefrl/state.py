"""What a part must remember for a run to resume."""

from collections import deque
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np


class Stateful:
    """`state_dict` and `load_state_dict` over the attributes that `_STATE` names.

    The names end up in checkpoints, so changing one is a change of format.
    """

    _STATE: ClassVar[tuple[str, ...]]

    def state_dict(self) -> dict[str, Any]:
        return {name.lstrip("_"): capture(getattr(self, name)) for name in self._STATE}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name in self._STATE:
            setattr(self, name, restore(getattr(self, name), state[name.lstrip("_")]))


def capture(part: Any) -> Any:
    if hasattr(part, "state_dict"):
        return part.state_dict()
    return part.bit_generator.state if isinstance(part, np.random.Generator) else part


def restore(part: Any, state: Any) -> Any:
    """The part with this state: the same object where others may hold it, or else a new value."""
    if hasattr(part, "load_state_dict"):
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
    """A fused optimiser walks raw memory, so the moments of channels-last weights must be channels-last."""
    for weight, moments in optimizer.state.items():
        for name, moment in moments.items():
            if getattr(moment, "shape", None) == weight.shape:
                moments[name] = weight.detach().clone().copy_(moment)
