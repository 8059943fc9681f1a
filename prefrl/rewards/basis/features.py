"""The differences that the basis functions make between the two sides of comparisons, a block at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from prefrl.core import Comparison
from prefrl.rewards.basis.functions import Basis
from prefrl.rewards.basis.search import ENDING, Group, normalised
from prefrl.rewards.batch import micro_batches, steps_of
from prefrl.rewards.ensemble import Ensemble

Block = tuple[Tensor, Tensor]
"""The (fragments, steps, size) inputs of equally long pairs, and the (fragments, steps) weights of played steps."""

_KEPT_NUMBERS = 16_000_000


def batches(
    ensemble: Ensemble, comparisons: Iterable[Comparison]
) -> Iterator[tuple[list[Comparison], list[Any], Tensor]]:
    """Yields equally long comparisons, the networks' inputs, and the (fragments, steps) weights of played steps."""
    for _, same in groupby(sorted(comparisons, key=steps_of), steps_of):
        for group in micro_batches(same, steps_of, ensemble.micro_batch_steps):
            batch = ensemble.batch([side for c in group for side in c.query.open()])
            weights = ensemble.discount ** torch.arange(batch.lengths[0], device=ensemble.device).float()
            weights = weights.repeat(2 * len(group), 1)
            weights = weights if batch.absorbed is None else weights * ~batch.absorbed.view_as(weights)
            yield group, [*batch.inputs, batch.further["terminated"]], weights


class Inputs:
    """Keeps the inputs of comparisons from one fit to the next, as far as a fixed room allows."""

    def __init__(self, ensemble: Ensemble, read: Callable[..., Tensor], basis: Basis) -> None:
        self._ensemble, self._read, self._basis = ensemble, read, basis
        self._kept: dict[str, Block] = {}

    def keep_only(self, comparisons: Sequence[Comparison]) -> None:
        room, wanted = _KEPT_NUMBERS // self._basis.size, []
        for comparison in comparisons:
            wanted += [comparison] * ((room := room - steps_of(comparison)) >= 0)
        self._kept = {c.query.id: self._kept[c.query.id] for c in wanted if c.query.id in self._kept}
        self._kept |= self._opened([c for c in wanted if c.query.id not in self._kept])

    def blocks(self, comparisons: Sequence[Comparison]) -> Iterator[Block]:
        """`comparisons` are in the order of their lengths."""
        for _, same in groupby(comparisons, steps_of):
            for group in micro_batches(same, steps_of, self._basis.steps_at_once):
                fresh = self._opened([c for c in group if c.query.id not in self._kept])
                inputs, weights = zip(*(self._kept.get(c.query.id) or fresh[c.query.id] for c in group), strict=True)
                yield torch.cat(inputs), torch.cat(weights)

    def _opened(self, comparisons: Sequence[Comparison]) -> dict[str, Block]:
        opened: dict[str, Block] = {}
        for group, inputs, weights in batches(self._ensemble, comparisons):
            pairs = zip(group, self._read(*inputs).view(*weights.shape, -1).split(2), weights.split(2), strict=True)
            opened |= {c.query.id: (own.clone(), shares.clone()) for c, own, shares in pairs}
        return opened


class Sample:
    """The differences of some pairs, by family, as (pairs, groups, functions). They set the scales for all others.

    With `endings`, the functions are centred. What an ending is worth beside usual play is then a weight of its own,
    which counts the steps in the absorbing state.
    """

    def __init__(self, basis: Basis, blocks: Iterable[Block], pairs: Sequence[tuple[int, ...]], endings: bool) -> None:
        self._basis, self._endings = basis, endings
        self.differences: dict[str, Tensor] = {}
        self.means: dict[str, Tensor] = {}
        """By family, the (groups, functions) means per played step."""
        self._take(pairs, blocks, basis.expand)

    def take_surfaces(self, pairs: Sequence[tuple[int, ...]], blocks: Iterable[Block]) -> None:
        """Replaces its surfaces by those of other pairs of inputs."""
        self._take(pairs, blocks, self._basis.surfaces)

    def features(self) -> dict[str, Tensor]:
        """Returns the differences, scaled by their prior deviations."""
        return {name: own * self.deviations[name] for name, own in self.differences.items()}

    def differences_of(self, inputs: Tensor, weights: Tensor) -> dict[str, Tensor]:
        sums = self._basis.expand(inputs, weights, self.pairs)
        return self._centred({name: x[::2] - x[1::2] for name, x in sums.items()}, weights.sum(dim=1))

    def _take(self, pairs: Sequence[tuple[int, ...]], blocks: Iterable[Block], expand: Callable[..., Any]) -> None:
        self.pairs = torch.tensor(pairs, dtype=torch.int64, device=self._basis.centre.device).view(-1, 2)
        parts, totals, steps = [], dict[str, Any](), []
        for inputs, weights in blocks:
            sums = expand(inputs, weights, self.pairs)
            parts.append({name: x[::2] - x[1::2] for name, x in sums.items()})
            totals = {name: totals.get(name, 0) + x.sum(dim=0) for name, x in sums.items()}
            steps.append(weights.sum(dim=1))
        played = torch.cat(steps)
        self.means |= {name: total / played.sum() for name, total in totals.items()}
        self.differences |= self._centred({name: torch.cat([x[name] for x in parts]) for name in totals}, played)
        self.deviations = normalised(self.differences, self._basis.levels)
        self.groups: dict[str, list[Group]] = {
            name: [(name, (place,)) for place in range(own.shape[1])] for name, own in self.differences.items()
        }
        self.groups["surface"] = [("surface", pair) for pair in pairs]

    def _centred(self, differences: dict[str, Tensor], played: Tensor) -> dict[str, Tensor]:
        if not self._endings:
            return differences
        absorbed = (played[1::2] - played[::2]).view(-1, 1, 1)
        return {name: own + absorbed * self.means[name] for name, own in differences.items()} | {ENDING: absorbed}
