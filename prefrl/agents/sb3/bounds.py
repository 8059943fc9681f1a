"""Draws a Gaussian policy's mean actions back to their bounds, as rl_games does.

Far beyond a bound, all samples are clipped to the same action. No reward can then tell the policy to do less.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gymnasium import spaces
from torch import Tensor


@contextmanager
def drawn_within_bounds(policy: Any) -> Iterator[None]:
    """Adds half the squared excess, in units of each action's reach, to the loss of the updates in this block."""
    space = policy.action_space
    if not (isinstance(space, spaces.Box) and hasattr(policy, "action_net")) or policy.squash_output:
        yield
        return

    def pull(layer: Any, inputs: Any, means: Tensor) -> None:
        if means.requires_grad:
            low, high = (means.new_tensor(x.ravel()) for x in (space.low, space.high))
            excess = (means - means.clamp(low, high)).detach() / ((high - low) / 2).square().clamp(min=1e-12)
            means.register_hook(lambda gradient: gradient + excess / len(means))

    with policy.action_net.register_forward_hook(pull):
        yield
