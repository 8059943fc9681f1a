"""The inputs of a reward model, each with the name by which the user knows it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from prefrl.errors import UsageError
from prefrl.formats.signature import Signature, column_spaces, is_image

ACTION = "action"


@dataclass(frozen=True)
class Input:
    """One number of an observation or an action, or a whole picture."""

    name: str
    column: str
    index: tuple[int, ...]
    is_picture: bool = False

    @property
    def place(self) -> Any:
        """Its index in a column of the shape (steps, times, ...)."""
        return slice(None), slice(None), *self.index


def inputs_of(signature: Signature, names: Sequence[str] | None = None) -> list[Input]:
    """Returns the inputs. `names`, from `env.names`, name those of the observation, and perhaps those of the action."""
    inputs: list[Input] = []
    for column, space in {**column_spaces(signature.observation_space), ACTION: signature.action_space}.items():
        if is_image(space):
            inputs.append(Input(column, column, (), is_picture=True))
        else:
            inputs += [Input(f"{column}[{i}]", column, index) for i, index in enumerate(np.ndindex(space.shape))]
    if names is None:
        return inputs
    if len(names) not in (seen := sum(item.column != ACTION for item in inputs), len(inputs)):
        raise UsageError(
            f"env.names has {len(names)} names, but an observation has {seen} inputs, "
            f"and {len(inputs)} with the action."
        )
    named = [replace(item, name=name) for item, name in zip(inputs, names, strict=False)] + inputs[len(names) :]
    if len({item.name for item in named}) < len(named):
        raise UsageError(f"env.names gives two inputs one name: {list(names)}.")
    return named
