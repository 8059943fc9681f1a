"""A network with the basis functions beside it, and the fit of their weights."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from prefrl.compute.encoders import flat, is_picture
from prefrl.core import Comparison
from prefrl.feedback.likelihood import Likelihood
from prefrl.feedback.orders import sittings_of
from prefrl.formats.signature import Signature, column_spaces
from prefrl.formats.state import Stateful
from prefrl.rewards.basis.differences import Inputs, Sample
from prefrl.rewards.basis.functions import Basis
from prefrl.rewards.basis.inference import Sites, fit_weights, within_sittings
from prefrl.rewards.basis.peak_search import PeakSearch, ignored_by_chains
from prefrl.rewards.basis.peaks import CHAINS, PEAK
from prefrl.rewards.basis.search import ENDING, Search, Structure
from prefrl.rewards.batch import once
from prefrl.rewards.ensemble import Ensemble
from prefrl.rewards.networks import Mlp, bounded

MAX_INPUTS = 512
"""With more numbers than this in an observation and an action, the network learns alone."""
MAX_ROWS = 4_096
"""The weights are fitted to at most this many rows, of which a pair has one. The network sees all comparisons."""
_MAX_ENTRIES = 3_000_000
"""The most entries, rows times functions, in the matrix of a fit. The weakest groups are left to the network."""
_SEARCHED_ROWS = 320
"""The most rows from which the search chooses the groups."""
_SEARCHED_INPUTS = 24
"""The most inputs whose pairs one search tries as surfaces."""
_SURFACES = 6
"""The number of surfaces, which are functions of two inputs, that the model keeps."""
_FIRST_STEPS = 30
"""The number of Gibbs steps in the first search."""
_LATER_STEPS = 12
"""The number of Gibbs steps in each later search, which continues the same chain."""
_ANSWERS_PER_SWEEP = 7
"""A search for peaks has a sweep for so many new answers, and never more than one for so many of all that it sees."""
_SWEEPS = (3, 16)
"""The fewest and the most sweeps that new answers bring."""
_PEAK_STEPS = (5, 12, 1_600)
"""The fewest and the most steps of a fragment that the search for peaks sees, and what it aims for over all of them."""
_GROWTH = 0.1
"""While labels stream in, the weights are fitted again once the number of labels has grown by this share."""


def suits(signature: Signature, smallest: int) -> bool:
    """Returns whether basis functions suit the task. An image of under `smallest` pixels a side counts as numbers."""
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
        self.network.features.is_shared = True
        observed = sum(name != "action" for name in self._spaces)
        size, actions = spaces.flatdim(observation_space), spaces.flatdim(action_space) * ("action" in self.inputs)
        parts = [spaces.flatdim(part) for _, part in sorted(column_spaces(observation_space).items()) if observed]
        self.basis = Basis(sum(parts) + actions, size * (observed > 1), _SURFACES, parts)
        self.register_buffer("share", torch.ones(()))

    def basis_inputs(self, obs: Any, action: Any, next_obs: Any, terminated: Tensor) -> Tensor:
        """Returns, side by side, the latest observation that is read, the action, the change and the ending."""
        given = {"obs": obs, "action": action, "next_obs": next_obs}
        numbers = {name: flat(given[name], space) for name, space in self._spaces.items()}
        changes = numbers["next_obs"] - numbers["obs"] if {"obs", "next_obs"} <= numbers.keys() else None
        columns = (
            numbers.get("next_obs", numbers.get("obs")),
            numbers.get("action"),
            changes,
            terminated[:, None].float(),
        )
        return torch.cat([column for column in columns if column is not None], dim=1)

    def forward(self, obs: Any, action: Any, next_obs: Any, terminated: Tensor) -> Tensor:
        rewards = self.network(obs, action, next_obs)
        if self.training:
            return rewards
        inputs = once("basis inputs", lambda: self.basis_inputs(obs, action, next_obs, terminated))
        return bounded(self.share * rewards + self.basis(inputs), self.network.bound)


class BasisFit(Stateful):
    """Fits the basis functions of an ensemble of `Blend`s. Each member becomes a draw from their posterior."""

    _STATE = ("_structure", "_forecasts", "_fitted", "_rng")

    def __init__(self, ensemble: Ensemble, likelihood: Likelihood, seed: int) -> None:
        self._likelihood = likelihood
        self._ensemble, self._members = ensemble, [x for x in ensemble.networks if isinstance(x, Blend)]
        self._basis = self._members[0].basis
        self._structure, self._rng = Structure(), np.random.default_rng(seed)
        self._forecasts: dict[str, list[float]] = {}
        """The rows that the networks predicted for each query before they were trained on its answer."""
        self._places: dict[str, int] = {}
        """The place of each answer of the present fit, in the order of asking."""
        self._sittings: Mapping[str, Hashable] = {}
        self._fitted, self._inputs = 0, Inputs(ensemble, likelihood, self._members[0].basis_inputs, self._basis)

    @torch.no_grad()
    def foresee(self, comparisons: Sequence[Comparison]) -> None:
        """Notes the networks' predictions for new comparisons. Only these can show what share the networks deserve."""
        for group, inputs, weights in self._inputs.batches(comparisons):
            rewards = torch.stack([member.network(*inputs[:3]) for member in self._members]).mean(dim=0)
            rewards, ensemble = rewards.view_as(weights), self._ensemble
            origin = ensemble.absorbing.mean() if ensemble.knows_endings else rewards[weights > 0].mean()
            form = self._likelihood.form_of(group[0])
            rows = form.to_rows(((rewards - origin) * weights).sum(dim=1)).view(len(group), -1)
            rows = rows - rows.mean() if form.absolute else rows  # The networks' level is not that of the basis.
            self._forecasts |= dict(zip((c.query.id for c in group), rows.tolist(), strict=True))

    @property
    def network_share(self) -> float:
        return self._structure.mean_share

    def start_over(self) -> None:
        """Makes the next fit due, and as thorough as the first."""
        self._fitted = 0

    def due(self, added: int) -> bool:
        return added >= self._fitted * (1 + _GROWTH)

    @torch.no_grad()
    def fit(self, pool: Sequence[Comparison], added: int, judge: Callable[[Sites], None]) -> None:
        """Searches for the groups, and fits their weights. `judge` gets the answers' sites, and may change the loss."""
        self._forecasts = {c.query.id: self._forecasts[c.query.id] for c in pool if c.query.id in self._forecasts}
        self._likelihood.prepare(pool, ties_are_grades=True)
        chosen, device = sorted(self._sample(pool, MAX_ROWS), key=self._inputs.shape_of), self._ensemble.device
        self._inputs.keep_only(chosen)
        self._basis.standardise_by(block.inputs[block.weights > 0] for block in self._inputs.blocks(chosen))

        searched, pairs = self._sample(chosen, _SEARCHED_ROWS), self._candidate_pairs()
        self._places = {c.query.id: place for place, c in enumerate(pool)}
        self._sittings = sittings_of(pool)
        unended = [c for c in searched if not any(side.terminated for side in c.query.fragments)]
        self._search_peaks(unended, added - self._fitted)
        sample = Sample(self._basis, self._inputs.blocks(searched), pairs, self._ensemble.knows_endings)
        sittings = self._sitting_columns(searched, self._rows)
        search = Search(
            self._structure,
            {name: within_sittings(x, sittings) for name, x in sample.features().items()},
            sample.groups,
            levels=self._basis.levels,
            network_gaps=within_sittings(self._foreseen(searched), sittings),
            peak_gaps=within_sittings(self._peaks_foresee(searched, sample.differences[PEAK]), sittings),
            sites=Sites(self._likelihood, searched, device),
            rng=self._rng,
        )
        search.run(min(_LATER_STEPS if self._fitted else _FIRST_STEPS, len(searched) + 1), judge)

        strengths, sites = self._structure.strengths, Sites(self._likelihood, chosen, device)
        found = sorted((group for group in strengths if group[0] == "surface"), key=strengths.__getitem__, reverse=True)
        sample.take_surfaces(
            [*(pair for _, pair in found), *[(0, 0)] * _SURFACES][:_SURFACES], self._inputs.blocks(searched)
        )
        if self._ensemble.knows_endings:
            sample.deviations[ENDING] *= search.wage_factor()
        self._fit_weights(sample, chosen, searched, sites)
        judge(sites)
        self._fitted = added

    def _search_peaks(self, answers: list[Comparison], new: int) -> None:
        """Moves the peaks' chains on. They see a few steps of each fragment, which its weights spread evenly."""
        sweeps = min(int(np.clip(new // _ANSWERS_PER_SWEEP, *_SWEEPS)), len(answers) // _ANSWERS_PER_SWEEP)
        if not sweeps:
            return
        count = int(np.clip(_PEAK_STEPS[2] // sum(len(c.query.fragments) for c in answers), *_PEAK_STEPS[:2]))
        inputs, lengths = [], []
        for block in self._inputs.blocks(answers):
            totals, kept = block.weights[0].cumsum(dim=0), torch.arange(count, device=block.weights.device) + 0.5
            inputs.append(block.inputs[:, torch.searchsorted(totals, kept / count * totals[-1]), : self._basis.levels])
            lengths.append(block.weights.sum(dim=1))
        search = PeakSearch(
            self._basis.peaks,
            self._likelihood,
            answers,
            places=torch.tensor([self._places[c.query.id] for c in answers], device=self._ensemble.device),
            inputs=torch.cat(inputs),
            lengths=torch.cat(lengths),
            sittings=self._sitting_columns(answers, lambda c: len(c.query.fragments)),
            rng=self._rng,
        )
        search.run(sweeps)

    def _sitting_columns(self, answers: Sequence[Comparison], count: Callable[[Comparison], int]) -> Tensor:
        """Returns (places, sittings) orthonormal columns that mark the sittings of marks. An answer has `count` places.

        Each sitting has thresholds of its own, which take up its level. A search that moved the reward while those
        stood still would bend it until all sittings were equally good.
        """
        forms = map(self._likelihood.form_of, answers)
        keys = [
            self._sittings[c.query.id] if form.absolute and self._likelihood.learns(form) else None
            for c, form in zip(answers, forms, strict=True)
            for _ in range(count(c))
        ]
        sittings = [key for key in dict.fromkeys(keys) if key is not None]
        marks = torch.tensor([[float(key == x) for x in sittings] for key in keys], device=self._ensemble.device)
        return marks / marks.sum(dim=0).sqrt()

    def _peaks_foresee(self, answers: Sequence[Comparison], differences: Tensor) -> Tensor:
        """Returns the (rows,) mean of the (rows, 1, chains) `differences` over the chains that ignore each answer."""
        places = np.repeat([self._places[c.query.id] for c in answers], [self._rows(c) for c in answers])
        ignored = ignored_by_chains(torch.tensor(places, device=differences.device))
        return (differences[:, 0].double() * ignored).sum(dim=1) / ignored.sum(dim=1)

    def _fit_weights(self, sample: Sample, chosen: list[Comparison], searched: list[Comparison], sites: Sites) -> None:
        """Fits the weights to `chosen`. `sample` already holds the rows of those of them that are in `searched`."""
        offset, peak_share = self._structure.mean_share * self._foreseen(chosen), self._structure.mean_peak_share
        strengths = self._structure.average_prior(sample.groups, self._basis.levels)
        prior = {name: x.to(offset.device)[:, None] * sample.deviations[name] for name, x in strengths.items()}
        used = _strongest(strengths, {name: x.shape[1] for name, x in prior.items()}, _MAX_ENTRIES // len(offset))

        def columns(differences: dict[str, Tensor]) -> Tensor:
            """Returns the chains' columns, and then those of the weights."""
            scaled = [(differences[k][:, used[k]] * prior[k][used[k]]).flatten(1) for k in prior]
            return torch.cat([differences[PEAK][:, 0], *scaled], dim=1).double()

        known, ids = columns(sample.differences), {c.query.id for c in searched}
        is_known = np.repeat([c.query.id in ids for c in chosen], [self._rows(c) for c in chosen])
        matrix, rest = known.new_empty(len(offset), known.shape[1]), np.flatnonzero(~is_known).tolist()
        matrix[np.flatnonzero(is_known).tolist()] = known
        for block in self._inputs.blocks([c for c in chosen if c.query.id not in ids]):
            block_rows = columns(sample.differences_of(block))
            matrix[rest[: len(block_rows)]], rest = block_rows, rest[len(block_rows) :]
        offset, matrix = offset + peak_share * self._peaks_foresee(chosen, matrix[:, None, :CHAINS]), matrix[:, CHAINS:]
        sittings = self._sitting_columns(chosen, self._rows)
        offset, matrix = within_sittings(offset, sittings), within_sittings(matrix, sittings)
        chain_weights = peak_share * _chain_shares(len(self._members), self._rng)
        noise = matrix.new_tensor(self._rng.standard_normal((matrix.shape[1], len(self._members))))
        mean, draws = fit_weights(matrix, offset, sites, noise, sweeps=7)
        # The draws are centred, so that the members' mean, from which the agent learns, is the posterior mean.
        drawn = (mean[:, None] + draws - draws.mean(dim=1, keepdim=True)).float()
        self._basis.pairs.copy_(sample.pairs)
        for number, (member, column) in enumerate(zip(self._members, drawn.T, strict=True)):
            member.basis.load_state_dict(self._basis.state_dict())
            member.share.fill_(self._structure.mean_share)
            weights = {name: torch.zeros_like(deviations) for name, deviations in prior.items()}
            for name, draw in zip(prior, column.split([len(used[k]) * prior[k].shape[1] for k in prior]), strict=True):
                weights[name][used[name]] = draw.view_as(prior[name][used[name]]) * prior[name][used[name]]
            weights[PEAK] = column.new_tensor(chain_weights[number])[None]
            ending = weights.pop(ENDING, None)
            member.basis.set_weights(weights)
            if ending is not None:  # The member's absorbing state keeps its output, and all others move beside it.
                usual = sum((sample.means[name] * values).sum() for name, values in weights.items())
                member.basis.add((1 - member.share) * self._ensemble.absorbing[number] - usual - ending.sum())

    def _candidate_pairs(self) -> list[tuple[int, ...]]:
        """Returns all pairs among some inputs: those in the slots, then those that have mattered, then others."""
        keys = self._rng.gumbel(size=self._basis.size)
        for (_, inputs), strength in self._structure.strengths.items():
            keys[list(inputs)] += 5 * min(strength, 1)
        for (_, inputs), _ in filter(None, self._structure.slots):
            keys[list(inputs)] = np.inf
        return list(combinations(sorted(np.argsort(-keys[: self._basis.levels])[:_SEARCHED_INPUTS].tolist()), 2))

    def _rows(self, comparison: Comparison) -> int:
        return self._likelihood.form_of(comparison).rows

    def _foreseen(self, comparisons: Sequence[Comparison]) -> Tensor:
        rows = [x for c in comparisons for x in self._forecasts.get(c.query.id) or [0.0] * self._rows(c)]
        return torch.tensor(rows, dtype=torch.float64, device=self._ensemble.device)

    def _sample(self, comparisons: Sequence[Comparison], rows: int) -> list[Comparison]:
        """Returns a random subset of the comparisons, in their order, with at most `rows` rows in all."""
        places = self._rng.permutation(len(comparisons))
        places = places[np.cumsum([self._rows(comparisons[place]) for place in places]) <= rows]
        return [comparisons[place] for place in sorted(places.tolist())]


def _chain_shares(members: int, rng: np.random.Generator) -> np.ndarray:
    """Returns (members, chains) shares with which the members differ as the chains do, and have the chains' mean."""
    noise = rng.standard_normal((members, CHAINS))
    noise -= noise.mean(axis=0)
    return 1 / CHAINS + (noise - noise.mean(axis=1, keepdims=True)) / CHAINS**0.5


def _strongest(strengths: dict[str, Tensor], sizes: dict[str, int], room: int) -> dict[str, list[int]]:
    """Returns, by family, the groups with the most prior variance per function, up to `room` functions in all."""
    groups = [(x * x / sizes[k], k, i) for k in strengths if sizes[k] for i, x in enumerate(strengths[k].tolist()) if x]
    used: dict[str, list[int]] = {name: [] for name in strengths}
    for _, name, place in sorted(groups, reverse=True):
        if (room := room - sizes[name]) >= 0:
            used[name].append(place)
    return used
