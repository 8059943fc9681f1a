"""The only route from trajectories into a reward network. It never reads what is privileged."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from prefrl.core import Comparison, Trajectory, from_columns
from prefrl.errors import UsageError
from prefrl.sequences import collate, join, pack, unpack

INPUTS = ("obs", "action", "next_obs")
EVERY_STEP = slice(None)
Item = TypeVar("Item")


@cache
def _parameters(forward: Any) -> frozenset[str]:
    return frozenset(inspect.signature(forward).parameters)


def reads_sequences(network: nn.Module) -> bool:
    return "position_ids" in _parameters(type(network).forward)


def takes_endings(network: nn.Module) -> bool:
    return "terminated" in _parameters(type(network).forward)


def reads_conversations(network: nn.Module) -> bool:
    return "conversations" in _parameters(type(network).forward)


_shared: ContextVar[dict[Any, Any] | None] = ContextVar("shared", default=None)


def once(key: Any, compute: Callable[[], Item]) -> Item:
    """Returns `compute()`. While an ensemble runs on a batch, its first member computes and the others reuse that."""
    if (known := _shared.get()) is None:
        return compute()
    if key not in known:
        known[key] = compute()
    return known[key]


@contextmanager
def sharing(known: dict[Any, Any]) -> Iterator[None]:
    """Lets `once` keep its results in `known`, while members run on one batch."""
    token = _shared.set(known)
    try:
        yield
    finally:
        _shared.reset(token)


class NetworkInputs:
    """Tensors for networks like `network`, made once for all members of an ensemble.

    A step network gets all steps end to end, (steps, ...). A sequence network gets them packed,
    (rows, width, ...), with `position_ids`. Inputs that `network.inputs` leaves out are None. Either gets
    `terminated` if it takes that. A conversation network gets the messages of each trajectory, and returns a reward
    for each, which falls on its last step.
    """

    def __init__(
        self, trajectories: Sequence[Trajectory], network: nn.Module, device: torch.device, steps: slice = EVERY_STEP
    ) -> None:
        """A step network may be given only some `steps` of each trajectory."""
        self.lengths = [len(range(len(trajectory))[steps]) for trajectory in trajectories]
        self._known: dict[Any, Any] = {}
        self.absorbed: Tensor | None = None
        """Which of the (steps,) come after an ending, if any does."""
        if any(x.absorbed for x in trajectories):
            self.absorbed = torch.from_numpy(absorbed_steps(trajectories, steps)).to(device)
        self._conversations = [x.messages for x in trajectories] if reads_conversations(network) else None
        if self._conversations:
            if not all(self._conversations):
                raise UsageError("This reward model reads whole conversations, so each trajectory needs its messages.")
            return
        wanted: Any = getattr(network, "inputs", INPUTS)
        columns: dict[str, list[np.ndarray]] = {}
        if "action" in wanted:
            columns["action/"] = [trajectory.actions for trajectory in trajectories]
        for name, rows in (("obs", slice(None, -1)), ("next_obs", slice(1, None))):
            for key in trajectories[0].states if name in wanted else ():
                columns[f"{name}/{key}"] = [trajectory.states[key][rows] for trajectory in trajectories]
        if takes_endings(network):
            columns["terminated"] = [(np.arange(len(x), 0, -1) == x.absorbed + 1) & x.terminated for x in trajectories]

        self._packing = None
        if reads_sequences(network):
            self._packing = pack(self.lengths, max(self.lengths))
            arrays = collate(self._packing, columns)
            self._shape = arrays["position_ids"].shape
        else:
            arrays = {key: join([x[steps] for x in column]) for key, column in columns.items()}
            self._shape = (sum(self.lengths),)
        self.further = {key: _tensor(arrays[key], device) for key in ("position_ids", "terminated") if key in arrays}
        self.inputs = []
        """The observations, the actions and the next observations."""
        for name in INPUTS:
            tensors = {k.split("/", 1)[1]: _tensor(arrays[k], device) for k in columns if k.startswith(f"{name}/")}
            self.inputs.append(tensors.get("") if name == "action" or not tensors else from_columns(tensors))

    def played(self, values: Tensor) -> Tensor:
        """Returns those of (..., steps) values that do not come after an ending."""
        return values if self.absorbed is None else values[..., ~self.absorbed]

    def run(self, network: nn.Module, absorbing: Tensor | float = 0.0) -> tuple[Tensor, Tensor]:
        """Returns the (steps,) rewards, and what each step adds to its fragment's return.

        They differ only if the network returns importance weights beside its rewards. The steps after an ending
        get the reward `absorbing`, whatever the network says.
        """
        if self._conversations:
            scores = network(conversations=self._conversations).float()
            lasts = _tensor(np.cumsum(self.lengths) - 1, scores.device)
            rewards = scores.new_zeros(sum(self.lengths)).index_add(0, lasts, scores)
            return rewards, rewards
        with sharing(self._known):
            output = network(*self.inputs, **self.further)
        if isinstance(output, tuple):
            rewards, weights = map(self._flat, output)
            terms = rewards * weights
        else:
            terms = rewards = self._flat(output)
        if self.absorbed is None:
            return rewards, terms
        return torch.where(self.absorbed, absorbing, rewards), torch.where(self.absorbed, absorbing, terms)

    def _flat(self, output: Tensor) -> Tensor:
        if tuple(output.shape) not in (self._shape, (*self._shape, 1)):
            raise UsageError(
                f"A reward network must return one reward per step, here of shape {self._shape}, "
                f"not {tuple(output.shape)}."
            )
        output = output.reshape(self._shape).float()
        return torch.cat(unpack(self._packing, output)) if self._packing else output


def micro_batches(items: Iterable[Item], size: Callable[[Item], int], limit: int) -> Iterator[list[Item]]:
    """Yields consecutive runs whose sizes add up to at most `limit`. A larger item goes alone. Each is read once."""
    group: list[Item] = []
    total = 0
    for item in items:
        length = size(item)
        if group and total + length > limit:
            yield group
            group, total = [], 0
        group.append(item)
        total += length
    if group:
        yield group


def absorbed_steps(trajectories: Sequence[Trajectory], steps: slice = EVERY_STEP) -> np.ndarray:
    return np.concatenate([np.arange(len(x))[steps] >= len(x) - x.absorbed for x in trajectories])


def steps_of(comparison: Comparison) -> int:
    return sum(map(len, comparison.query.fragments))


def _tensor(array: np.ndarray, device: torch.device) -> Tensor:
    """Moves an array to the device. Images cross as bytes, and other numbers as float32 or int64."""
    if array.dtype != np.uint8:
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64, copy=False)
    return torch.from_numpy(array).to(device)
