"""The differences that the basis functions make between the fragments of comparisons, a block at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from statistics import fmean
from typing import Any, NamedTuple

import torch
from torch import Tensor

from prefrl.core import Comparison
from prefrl.feedback.likelihood import Form, Likelihood
from prefrl.rewards.basis.functions import Basis
from prefrl.rewards.basis.search import ENDING, RARE, Group, normalised
from prefrl.rewards.batch import micro_batches, steps_of
from prefrl.rewards.ensemble import Ensemble

_KEPT_NUMBERS = 16_000_000
"""The most input numbers, over all comparisons, that are cached from one fit to the next."""
_GOLDEN = 0.618
"""The multiples of this share, taken modulo 1, lie evenly between 0 and 1."""


class Block(NamedTuple):
    """Answers of one form whose fragments are equally long."""

    inputs: Tensor
    """The inputs of the basis functions, of shape (fragments, steps, size)."""
    weights: Tensor
    """The (fragments, steps) weights of the steps in a return, which are 0 after an ending."""
    form: Form
    length: float
    """The sum of the weights of a fragment without an ending."""


class Inputs:
    """Keeps the inputs of comparisons from one fit to the next, up to `_KEPT_NUMBERS` numbers."""

    def __init__(self, ensemble: Ensemble, likelihood: Likelihood, read: Callable[..., Tensor], basis: Basis) -> None:
        self._ensemble, self._likelihood, self._read, self._basis = ensemble, likelihood, read, basis
        self._kept: dict[str, tuple[Tensor, Tensor]] = {}

    def shape_of(self, comparison: Comparison) -> tuple[Form, int]:
        return self._likelihood.form_of(comparison), len(comparison.query.first)

    def batches(self, comparisons: Iterable[Comparison]) -> Iterator[tuple[list[Comparison], list[Any], Tensor]]:
        """Yields comparisons of one shape, the networks' inputs, and the (fragments, steps) weights of played steps."""
        ensemble = self._ensemble
        for _, same in groupby(sorted(comparisons, key=self.shape_of), self.shape_of):
            for group in micro_batches(same, steps_of, ensemble.micro_batch_steps):
                batch = ensemble.batch([side for c in group for side in c.query.open()])
                weights = ensemble.discount ** torch.arange(batch.lengths[0], device=ensemble.device).float()
                weights = weights.repeat(len(batch.lengths), 1)
                weights = weights if batch.absorbed is None else weights * ~batch.absorbed.view_as(weights)
                yield group, [*batch.inputs, batch.further["terminated"]], weights

    def keep_only(self, comparisons: Sequence[Comparison]) -> None:
        room, wanted = _KEPT_NUMBERS // self._basis.size, []
        for comparison in comparisons:
            wanted += [comparison] * ((room := room - steps_of(comparison)) >= 0)
        self._kept = {c.query.id: self._kept[c.query.id] for c in wanted if c.query.id in self._kept}
        self._kept |= self._opened([c for c in wanted if c.query.id not in self._kept])

    def blocks(self, comparisons: Sequence[Comparison]) -> Iterator[Block]:
        """Yields the comparisons as blocks. They must be sorted by `shape_of`."""
        for (form, steps), same in groupby(comparisons, self.shape_of):
            length = sum(self._ensemble.discount**step for step in range(steps))
            for group in micro_batches(same, steps_of, self._basis.steps_at_once):
                fresh = self._opened([c for c in group if c.query.id not in self._kept])
                inputs, weights = zip(*(self._kept.get(c.query.id) or fresh[c.query.id] for c in group), strict=True)
                yield Block(torch.cat(inputs), torch.cat(weights), form, length)

    def _opened(self, comparisons: Sequence[Comparison]) -> dict[str, tuple[Tensor, Tensor]]:
        opened: dict[str, tuple[Tensor, Tensor]] = {}
        for group, inputs, weights in self.batches(comparisons):
            parts = (x.chunk(len(group)) for x in (self._read(*inputs).view(*weights.shape, -1), weights))
            opened |= {c.query.id: (x.clone(), shares.clone()) for c, x, shares in zip(group, *parts, strict=True)}
        return opened


class Sample:
    """Holds the (rows, groups, functions) differences of some answers, by family, which set the scales for all others.

    The functions are centred. With `endings`, what an ending is worth beside usual play is a weight of its own, which
    counts the steps in the absorbing state.
    """

    def __init__(self, basis: Basis, blocks: Iterable[Block], pairs: Sequence[tuple[int, ...]], endings: bool) -> None:
        self._basis, self._endings = basis, endings
        self.differences: dict[str, Tensor] = {}
        self._held: dict[str, Tensor] = {}
        self.means: dict[str, Tensor] = {}
        """The (groups, functions) means per played step of each family, which leave out what an ending earns.

        Many crashes would otherwise pass for a wage on all other steps, and the agent would put off its landing.
        """
        self._take(pairs, blocks, basis.expand)

    def take_surfaces(self, pairs: Sequence[tuple[int, ...]], blocks: Iterable[Block]) -> None:
        """Replaces its surfaces by those of other pairs of inputs."""
        self._take(pairs, blocks, self._basis.surfaces)

    def features(self) -> dict[str, Tensor]:
        """Returns the differences, scaled by their prior deviations."""
        return {name: differences * self.deviations[name] for name, differences in self.differences.items()}

    def differences_of(self, block: Block) -> dict[str, Tensor]:
        sums = self._basis.expand(block.inputs, block.weights, self.pairs)
        return self._centred({name: block.form.to_rows(x) for name, x in sums.items()}, _steps(block))

    def _take(self, pairs: Sequence[tuple[int, ...]], blocks: Iterable[Block], expand: Callable[..., Any]) -> None:
        self.pairs = torch.tensor(pairs, dtype=torch.int64, device=self._basis.centre.device).view(-1, 2)
        parts, totals, steps, played = [], dict[str, Any](), [], 0.0
        singles, lengths = [], []
        for block in blocks:
            sums = expand(block.inputs, block.weights, self.pairs)
            parts.append({name: block.form.to_rows(x) for name, x in sums.items()})
            totals = {name: totals.get(name, 0) + x.sum(dim=0) for name, x in sums.items()}
            steps.append(_steps(block))
            played += float(block.weights.sum())
            singles.append(_one_step_each(block))
            lengths.append(block.length)
        single = torch.cat(singles)[:, None]
        for name, values in expand(single, torch.ones_like(single[..., 0]), self.pairs).items():
            # No approach can be held. Its steps count as independent, which still keeps jitter out of the reward.
            steps_held = fmean(lengths) ** (0.5 if name == "approach" else 1)
            self._held[name] = (values - values.mean(dim=0)).square().mean(dim=0).sqrt() * steps_held
        self.means |= {name: total / played * (name not in RARE) for name, total in totals.items()}
        rows = {name: torch.cat([x[name] for x in parts]) for name in totals}
        self.differences |= self._centred(rows, torch.cat(steps))
        self.deviations = normalised(self.differences, self._held, self._basis.levels)
        self.groups: dict[str, list[Group]] = {
            name: [(name, (place,)) for place in range(differences.shape[1])]
            for name, differences in self.differences.items()
        }
        self.groups["surface"] = [("surface", pair) for pair in pairs]

    def _centred(self, rows: dict[str, Tensor], steps: Tensor) -> dict[str, Tensor]:
        played, absorbed = steps[:, :, None, None].unbind(dim=1)
        centred = {name: values - played * self.means[name] for name, values in rows.items()} if played.any() else rows
        return centred | {ENDING: absorbed} if self._endings else centred


def _one_step_each(block: Block) -> Tensor:
    """Returns the (fragments, size) inputs of one played step of each fragment, from places that are spread evenly."""
    fragments = torch.arange(len(block.inputs), device=block.inputs.device)
    return block.inputs[fragments, (fragments * _GOLDEN % 1 * (block.weights > 0).sum(dim=1)).long()]


def _steps(block: Block) -> Tensor:
    """Returns, as (rows, 2), the steps that were played and those in the absorbing state."""
    played = block.weights.sum(dim=1)
    return block.form.to_rows(torch.stack([played, block.length - played], dim=1))
