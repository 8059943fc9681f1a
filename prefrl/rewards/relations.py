"""Names the inputs of a reward model, and the relations between them that its peaks are made of."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from prefrl.formats.inputs import Input, inputs_of
from prefrl.formats.signature import column_spaces
from prefrl.rewards.basis.model import Blend
from prefrl.rewards.basis.peaks import CHAINS, NOTHING
from prefrl.rewards.ensemble import Ensemble
from prefrl.rewards.features import COLUMN, widened_column

_SUPPORT = 0.25
"""A relation is named if at least this share of the chains has it."""
_TRUSTED = 0.3
"""None is named unless the reward takes at least this share of the peaks."""


def inputs_read(model: Ensemble, names: Sequence[str] | None) -> list[Input]:
    """Returns the inputs of `model.widened()`, which are the task's and then those of `reward.features`."""
    inputs = inputs_of(model.signature, names)
    if not model.features:
        return inputs
    added = [Input(f"features[{place}]", COLUMN, (place,)) for place in range(model.features.count)]
    return [replace(x, column=widened_column(x.column)) for x in inputs] + added


def relations_of(model: Ensemble, names: Sequence[str] | None) -> list[dict[str, Any]]:
    """Returns the relations, the surest first. `docs/reward-models.md` describes their keys."""
    members = [x.basis for x in model.networks if isinstance(x, Blend)]
    if not members or np.mean([x.get_buffer("peak_weights").sum().item() for x in members]) < _TRUSTED:
        return []
    found: dict[Any, dict[int, list[float]]] = defaultdict(dict)
    numbers = _numbers(model, names)
    for place in np.argwhere(members[0].peaks.bumps.second[..., 0].numpy(force=True) != NOTHING):
        columns: list[Any] = [x.tolist() for x in members[0].peaks.bumps.at(tuple(place))]
        first, second, centre, width, _, slope = columns
        size = len(first) - first.count(NOTHING)
        found[tuple(first[:size]), tuple(second[:size]), slope][place[0]] = [*centre[:size], width]
    relations = []
    for (first, second, slope), by_chain in sorted(found.items(), key=lambda item: -len(item[1])):
        *centre, width = np.median([*by_chain.values()], axis=0).tolist()
        if (support := len(by_chain) / CHAINS) >= _SUPPORT:
            sides = {"first": [numbers[x] for x in first], "second": [numbers[x] for x in second]}
            shape = {"wants": "more" if slope > 0 else "less" if slope else "near", "offset": centre, "width": width}
            relations.append(sides | shape | {"support": support})
    return relations


def relation_in_words(relation: dict[str, Any]) -> str:
    first, second = (x[0] if len(x) == 1 else f"({', '.join(x)})" for x in (relation["first"], relation["second"]))
    offset = relation["offset"]
    if relation["wants"] != "near":
        wish = f"{first} - {second} to be {'large' if relation['wants'] == 'more' else 'small'}"
    elif np.linalg.norm(offset) < relation["width"] / 2:
        wish = f"{first} within about {relation['width']:.2g} of {second}"
    else:
        best = ", ".join(f"{x:.2g}" for x in offset).join("()" if offset[1:] else ("", ""))
        wish = f"{first} - {second} within about {relation['width']:.2g} of {best}"
    return f"The reward wants {wish}, in {relation['support']:.0%} of the posterior's draws."


def _numbers(model: Ensemble, names: Sequence[str] | None) -> list[str]:
    """Returns the name of each number of an observation, as the basis functions read it."""
    inputs, numbers = inputs_read(model, names), list[str]()
    for column, space in sorted(column_spaces(model.widened().signature.observation_space).items()):
        named, size = [x.name for x in inputs if x.column == column], spaces.flatdim(space)
        numbers += named if len(named) == size else [f"{named[0].partition('[')[0]}[{x}]" for x in range(size)]
    return numbers
