"""A network with the basis functions beside it, and the fit of their weights."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, groupby
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from prefrl.compute.encoders import flat, is_picture
from prefrl.core import Comparison
from prefrl.feedback.losses import Loss
from prefrl.formats.signature import Signature, column_spaces
from prefrl.formats.state import Stateful
from prefrl.rewards.basis.functions import Basis
from prefrl.rewards.basis.inference import Sites, fit_weights
from prefrl.rewards.basis.search import ENDING, Group, Search, Structure, normalised
from prefrl.rewards.batch import micro_batches, steps_of
from prefrl.rewards.ensemble import Ensemble
from prefrl.rewards.networks import Mlp, bounded

MAX_INPUTS = 512
"""With more numbers than this in an observation and an action, the network learns alone."""
MAX_PAIRS = 4_096
"""The weights are fitted to at most this many comparisons. The network sees them all."""
_SEARCHED_PAIRS, _SEARCHED_INPUTS, _SURFACES = 320, 24, 6
_FIRST_STEPS, _LATER_STEPS = 60, 20
_GROWTH = 0.05
"""While labels stream in, the weights are fitted again once they have grown by this share, which bounds the time."""


def suits(signature: Signature, smallest: int) -> bool:
    """`smallest` is the encoder's: an image below that size counts as numbers."""
    parts = column_spaces(signature.observation_space).values()
    size = spaces.flatdim(signature.observation_space) + spaces.flatdim(signature.action_space)
    return size <= MAX_INPUTS and not any(is_picture(part, smallest) for part in parts)


class Blend(nn.Module):
    """Adds the basis functions to a share of an `Mlp`, whose settings it takes.

    In training mode it is the network alone, so that gradient descent teaches that as if nothing stood beside it.
    """

    share: Tensor

    def __init__(self, observation_space: Space, action_space: Space, **settings: Any) -> None:
        super().__init__()
        self.network = Mlp(observation_space, action_space, **settings)
        self.inputs, self._spaces = self.network.inputs, self.network.features.spaces
        observed = sum(name != "action" for name in self._spaces)
        size, actions = spaces.flatdim(observation_space), spaces.flatdim(action_space) * ("action" in self.inputs)
        self.basis = Basis(size * (observed > 0) + actions, size * (observed > 1), _SURFACES)
        self.register_buffer("share", torch.ones(()))

    def basis_inputs(self, obs: Any, action: Any, next_obs: Any) -> Tensor:
        """Returns (steps, size): the latest observation that is read, the action, and the observation's change."""
        given = {"obs": obs, "action": action, "next_obs": next_obs}
        own = {name: flat(given[name], space) for name, space in self._spaces.items()}
        changes = own["next_obs"] - own["obs"] if {"obs", "next_obs"} <= own.keys() else None
        columns = own.get("next_obs", own.get("obs")), own.get("action"), changes
        return torch.cat([column for column in columns if column is not None], dim=1)

    def forward(self, obs: Any, action: Any, next_obs: Any) -> Tensor:
        rewards = self.network(obs, action, next_obs)
        if self.training:
            return rewards
        return bounded(self.share * rewards + self.basis(self.basis_inputs(obs, action, next_obs)), self.network.bound)


class BasisFit(Stateful):
    """Fits the basis functions of an ensemble of `Blend`s. Each member becomes a draw from their posterior."""

    _STATE = ("_structure", "_forecasts", "_fitted", "_rng")

    def __init__(self, ensemble: Ensemble, seed: int) -> None:
        self._ensemble, self._members = ensemble, [x for x in ensemble.networks if isinstance(x, Blend)]
        self._basis = self._members[0].basis
        self._structure, self._rng = Structure(), np.random.default_rng(seed)
        self._forecasts: dict[str, float] = {}
        """By query, the gap that the networks predicted before they were trained on its answer."""
        self._fitted = 0

    @torch.no_grad()
    def foresee(self, comparisons: Sequence[Comparison]) -> None:
        """Notes the networks' predictions for new comparisons. Only these can show what share the networks deserve."""
        for group, inputs, weights in self._batches(comparisons):
            rewards = torch.stack([member.network(*inputs) for member in self._members]).mean(dim=0)
            rewards, ensemble = rewards.view_as(weights), self._ensemble
            origin = ensemble.absorbing.mean() if ensemble.knows_endings else rewards[weights > 0].mean()
            returns = ((rewards - origin) * weights).sum(dim=1)
            self._forecasts |= dict(
                zip((c.query.id for c in group), (returns[::2] - returns[1::2]).tolist(), strict=True)
            )

    def start_over(self) -> None:
        """Makes the next fit due, and as thorough as the first."""
        self._fitted = 0

    def due(self, added: int) -> bool:
        return added >= self._fitted * (1 + _GROWTH)

    @torch.no_grad()
    def fit(self, pool: Sequence[Comparison], added: int, loss: Loss, judge: Callable[[Sites], None]) -> None:
        """`judge` is shown what the other answers say of each, and may then change the loss."""
        self._forecasts = {c.query.id: self._forecasts[c.query.id] for c in pool if c.query.id in self._forecasts}
        chosen = sorted(self._sample(pool, MAX_PAIRS), key=steps_of)
        blocks = [(self._members[0].basis_inputs(*inputs), weights) for _, inputs, weights in self._batches(chosen)]
        self._basis.standardise_by(torch.cat([inputs[weights.flatten() > 0] for inputs, weights in blocks]))
        labels = torch.tensor([c.p_first for c in chosen], dtype=torch.float64, device=self._ensemble.device)
        gaps = labels.new_tensor([self._forecasts.get(c.query.id, 0.0) for c in chosen])

        rows = torch.tensor(sorted(self._sample(range(len(chosen)), _SEARCHED_PAIRS)), device=labels.device)
        features, _, groups, _ = self._features(blocks, self._candidate_pairs(), rows)
        search = Search(
            self._structure,
            features,
            groups,
            levels=self._basis.levels,
            network_gaps=gaps[rows],
            sites=Sites(loss, labels[rows]),
            rng=self._rng,
        )
        search.run(_LATER_STEPS if self._fitted else _FIRST_STEPS, judge)
        sites = Sites(loss, labels)
        self._fit_weights(blocks, self._structure.mean_share * gaps, sites)
        judge(sites)
        self._fitted = added

    def _fit_weights(self, blocks: list[tuple[Tensor, Tensor]], offset: Tensor, sites: Sites) -> None:
        strengths = self._structure.strengths
        found = sorted((group for group in strengths if group[0] == "surface"), key=strengths.__getitem__, reverse=True)
        pairs = [*(inputs for _, inputs in found), *[(0, 0)] * _SURFACES][:_SURFACES]
        features, deviations, groups, means = self._features(blocks, pairs, None)
        prior = {k: x.to(offset.device) for k, x in self._structure.average_prior(groups, self._basis.levels).items()}
        used = {name: own > 0 for name, own in prior.items()}
        matrix = torch.cat([(features[k] * prior[k][:, None])[:, used[k]].flatten(1) for k in prior], dim=1).double()
        noise = matrix.new_tensor(self._rng.standard_normal((matrix.shape[1], len(self._members))))
        mean, draws = fit_weights(matrix, offset, sites, noise, sweeps=7)
        # The draws are centred, so that the members' mean, from which the agent learns, is the posterior mean.
        columns = (mean[:, None] + draws - draws.mean(dim=1, keepdim=True)).float()
        self._basis.pairs.copy_(torch.tensor(pairs))
        for number, (member, column) in enumerate(zip(self._members, columns.T, strict=True)):
            member.basis.load_state_dict(self._basis.state_dict())
            member.share.fill_(self._structure.mean_share)
            sizes = [int(used[name].sum()) * features[name].shape[2] for name in prior]
            weights = {name: torch.zeros_like(deviations[name]) for name in prior}
            for name, own in zip(prior, column.split(sizes), strict=True):
                weights[name][used[name]] = own.view_as(weights[name][used[name]])
                weights[name] *= deviations[name] * prior[name][:, None]
            ending = weights.pop(ENDING, None)
            member.basis.set_weights(weights)
            if ending is not None:  # The member's absorbing state keeps its output, and all others move beside it.
                usual = sum((means[name] * own).sum() for name, own in weights.items())
                member.basis.add((1 - member.share) * self._ensemble.absorbing[number] - usual - ending.sum())

    def _features(
        self, blocks: list[tuple[Tensor, Tensor]], pairs: Sequence[tuple[int, ...]], rows: Tensor | None
    ) -> tuple[dict[str, Tensor], dict[str, Tensor], dict[str, list[Group]], dict[str, Tensor]]:
        """Returns, by family, the scaled differences between the sides of these rows, their scales, the groups, and
        the functions' means per played step.

        Where episodes end, the functions are centred. What an ending is worth beside usual play is then a weight of
        its own, which counts the steps in the absorbing state.
        """
        indices = torch.tensor(pairs, dtype=torch.int64, device=self._ensemble.device).view(-1, 2)
        parts, totals, first = [], [], 0
        for inputs, weights in blocks:
            count = len(weights) // 2
            own = slice(None) if rows is None else rows[(rows >= first) & (rows < first + count)] - first
            steps, shares = inputs.view(count, 2, weights.shape[1], -1)[own], weights.view(count, 2, -1)[own]
            if len(steps):
                sums = self._basis.expand(steps.flatten(0, 1), shares.flatten(0, 1), indices)
                sums[ENDING] = -shares.sum(dim=2).view(-1, 1, 1)
                parts.append({name: x[::2] - x[1::2] for name, x in sums.items()})
                totals.append({name: x.sum(dim=0) for name, x in sums.items()})
            first += count
        differences = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
        absorbed, played = differences.pop(ENDING), -torch.stack([total[ENDING] for total in totals]).sum()
        means = {name: torch.stack([total[name] for total in totals]).sum(dim=0) / played for name in differences}
        if self._ensemble.knows_endings:
            differences = {name: x + absorbed * means[name] for name, x in differences.items()} | {ENDING: absorbed}
        deviations = normalised(differences, self._basis.levels)
        groups: dict[str, list[Group]] = {k: [(k, (i,)) for i in range(x.shape[1])] for k, x in differences.items()}
        groups["surface"] = [("surface", pair) for pair in pairs]
        return {name: x * deviations[name] for name, x in differences.items()}, deviations, groups, means

    def _candidate_pairs(self) -> list[tuple[int, ...]]:
        """Returns all pairs among some inputs: those in the slots, then those that have mattered, then others."""
        keys = self._rng.gumbel(size=self._basis.size)
        for (_, inputs), strength in self._structure.strengths.items():
            keys[list(inputs)] += 5 * min(strength, 1)
        for (_, inputs), _ in filter(None, self._structure.slots):
            keys[list(inputs)] = np.inf
        return list(combinations(sorted(np.argsort(-keys[: self._basis.levels])[:_SEARCHED_INPUTS].tolist()), 2))

    def _batches(self, comparisons: Sequence[Comparison]) -> Iterator[tuple[list[Comparison], list[Any], Tensor]]:
        """Yields equally long comparisons, the networks' inputs, and the (fragments, steps) weights of played steps."""
        ensemble = self._ensemble
        for _, same in groupby(sorted(comparisons, key=steps_of), steps_of):
            for group in micro_batches(same, steps_of, ensemble.micro_batch_steps):
                batch = ensemble.batch([side for c in group for side in c.query.open()])
                weights = ensemble.discount ** torch.arange(batch.lengths[0], device=ensemble.device).float()
                weights = weights.repeat(2 * len(group), 1)
                yield (
                    group,
                    batch.inputs,
                    weights if batch.absorbed is None else weights * ~batch.absorbed.view_as(weights),
                )

    def _sample(self, items: Sequence[Any], count: int) -> list[Any]:
        return [items[place] for place in sorted(self._rng.permutation(len(items))[:count].tolist())]
