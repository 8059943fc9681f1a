"""Finds out which groups of basis functions the reward is made of, by Gibbs sampling of the prior.

The prior is a sum. A few *slots* each hold one group or nothing, as in SuSiE (Wang et al. 2020), which suits a reward
that depends on few inputs. Beside them, *blankets* spread a little variance over all inputs, which suits one that
depends on many. The network's share is sampled too.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from prefrl.formats.state import Stateful
from prefrl.rewards.basis.functions import SURFACE_WAVES
from prefrl.rewards.basis.inference import Posterior, Sites

SLOTS = 5
"""The number of slots, and hence the most groups that are singled out at one time."""
_AMPLITUDE = 6.0
"""The typical gap, in log-odds, that a group of strength 1 makes between two fragments."""
_STRENGTHS = (0.5, 1.0, 2.0)
"""The strengths, as multiples of `_AMPLITUDE`, that a group in a slot may have."""
_SLOT_PRIOR = {
    "line": 0.1,
    "parabola": 0.05,
    "curve": 0.04,
    "notch": 0.02,
    "length": 0.02,
    "approach": 0.01,
    "effort": 0.03,
    "surface": 0.16,
}
"""The prior probability that a slot holds a group of each family. It is empty with the remaining probability."""
_BLANKETS = {"line": 0.5, "parabola": 0.3, "curve": 0.3, "field": 0.3, "response": 0.4, "approach": 0.4}
"""The strength of each family's blanket, which the sampler multiplies by one of `_BLANKET_STRENGTHS`."""
_BLANKET_STRENGTHS = (0.05, 0.5, 1.0, 2.0)
_BLANKET_PRIOR = (0.6, 0.2, 0.13, 0.07)
"""The prior probability of each of those. An agent exploits whatever weight an idle input gets by chance."""
_CHANGES = 0.4
"""In a blanket, the strength of an observation's change relative to that of its level."""
_NETWORK_SHARES = (0.0, 0.1, 0.25, 0.5, 1.0)
"""The factors on the network's output among which the sampler chooses."""
_NETWORK_PRIOR = (0.985, 0.006, 0.004, 0.003, 0.002)
"""The prior probability of each of those.

A network that has memorised few labels leans on every input. Even a tenth of it can outweigh all else that an agent
could change, so its forecasts must be clearly better than those of the basis functions alone.
"""
_PEAK_SHARES = (0.1, 0.6, 1.0)
"""The factors on the peaks among which the sampler chooses."""
_ROUGHNESS = 0.25
"""The exponent by which the prior deviation of a surface's cosine falls with its squared frequency."""
_CANDIDATES = 768
"""The most functions of one family that a step compares."""

ENDING = "ending"
"""The family of the one function that counts the steps in the absorbing state."""
RARE = {ENDING: 1.0, "stop": 2.0, "outcome": 2.0}
"""The families that only pairs with an ending show. The chain leaves their strengths alone, as a hundred like
crashes must not convince the model that a landing is one too."""
_WAGES = {0.05: 0.5, 0.3: 0.25, 1.0: 0.25}
"""The prior probabilities of factors on the strength of `ENDING`, which gives the wage for each step of playing on.

A fragment shows a few steps of that, and an agent counts a hundred. A slight error makes it put off a good ending, or
seek a bad one, so it stays near 0 until the answers call for it.
"""

Group = tuple[str, tuple[int, ...]]
"""A family, and the inputs that the group reads."""


def normalised(differences: Mapping[str, Tensor], held: Mapping[str, Tensor], levels: int) -> dict[str, Tensor]:
    """Returns, by family, (groups, functions) prior deviations with which each group makes gaps of the usual size.

    `held` has the (groups, functions) deviations that the sums would have if each fragment held one step throughout. A
    group that averages out over a long fragment makes small gaps, but the agent may hold it at its best.
    """
    orders = torch.arange(SURFACE_WAVES, device=differences["line"].device).square()
    spectrum = (1 + (orders[:, None] + orders) / 4).flatten() ** -_ROUGHNESS
    deviations = {}
    for name, gaps in differences.items():
        shape = spectrum if name == "surface" else gaps.new_ones(gaps.shape[2])
        pairs = gaps.flatten(1).any(dim=1).sum().clamp(min=1) if name in RARE else len(gaps)
        sizes = ((gaps * shape).square().sum(dim=(0, 2)) / pairs).sqrt()
        if name not in RARE:
            sizes = sizes.maximum((held[name] * shape).norm(dim=1))
        # A group that hardly varies must not be blown up, as it may vary much in play that has not been labelled.
        least = 1.0 if name in RARE else sizes[:levels].median() if len(sizes) > 1 and name != "surface" else 0.0
        deviations[name] = _AMPLITUDE * shape / sizes.clamp(min=least).clamp(min=1e-2)[:, None]
    return deviations


@dataclass
class Structure(Stateful):
    """The state of the chain, which goes on from one fit to the next, and its recent averages."""

    _STATE = ("slots", "blankets", "share", "strengths", "mean_blankets", "mean_share", "peak_share", "mean_peak_share")

    slots: list[tuple[Group, float] | None] = field(default_factory=lambda: [None] * SLOTS)
    blankets: dict[str, float] = field(default_factory=lambda: dict.fromkeys(_BLANKETS, 1.0))
    share: float = _NETWORK_SHARES[0]
    strengths: dict[Group, float] = field(default_factory=dict)
    mean_blankets: dict[str, float] = field(default_factory=dict)
    mean_share: float = 0.0
    peak_share: float = 1.0
    mean_peak_share: float = 0.0

    def note(self, weight: float) -> None:
        """Moves the averages by `weight` towards the present state."""
        kept = {group: (1 - weight) * mean for group, mean in self.strengths.items() if (1 - weight) * mean > 1e-3}
        for group, strength in filter(None, self.slots):
            kept[group] = kept.get(group, 0.0) + weight * strength
        self.strengths = kept
        self.mean_blankets = {
            k: (1 - weight) * self.mean_blankets.get(k, x) + weight * x for k, x in self.blankets.items()
        }
        self.mean_share += weight * (self.share - self.mean_share)
        self.mean_peak_share += weight * (self.peak_share - self.mean_peak_share)

    def average_prior(self, groups: Mapping[str, list[Group]], levels: int) -> dict[str, Tensor]:
        """Returns, by family, the (groups,) strengths under which the final weights are fitted."""
        prior = {}
        for name, family in groups.items():
            sparse = torch.tensor([self.strengths.get(group, 0.0) for group in family])
            prior[name] = sparse.hypot(self.mean_blankets.get(name, 0.0) * _blanket(name, len(family), levels))
        return prior | {name: _rare(name, len(groups[name])) for name in RARE if name in groups}


def _rare(name: str, count: int) -> Tensor:
    return torch.full((count,), RARE[name] / math.sqrt(count))


def _blanket(name: str, count: int, levels: int) -> Tensor:
    strengths = torch.where(torch.arange(count) < levels, 1.0, _CHANGES if name == "line" else 0.0)
    return _BLANKETS.get(name, 0.0) * strengths / strengths.norm().clamp(min=1)


class Search:
    """The Gibbs sampler of a `Structure`.

    `features` holds, by family, the (rows, groups, functions) differences, scaled by their prior deviations.
    """

    def __init__(
        self,
        structure: Structure,
        features: Mapping[str, Tensor],
        groups: Mapping[str, list[Group]],
        *,
        levels: int,
        network_gaps: Tensor,
        peak_gaps: Tensor,
        sites: Sites,
        rng: np.random.Generator,
    ) -> None:
        self._structure, self._features, self._groups = structure, features, groups
        self._gaps, self._peak_gaps, self._sites, self._rng = network_gaps, peak_gaps, sites, rng
        self._places = {group: place for family in groups.values() for place, group in enumerate(family)}
        self._blankets = {
            name: _gram(features[name] * _blanket(name, len(groups[name]), levels).to(network_gaps.device)[:, None])
            for name in _BLANKETS
        }
        self._shown = [name for name, gram in self._blankets.items() if gram.any()]
        blankets = [structure.blankets[name] ** 2 * gram for name, gram in self._blankets.items()]
        blankets += [_gram(x * _rare(k, x.shape[1])[0]) for k, x in features.items() if k in RARE]
        self._kernel = torch.stack(blankets).sum(dim=0) + sum(map(self._slot_kernel, structure.slots))

    def run(self, steps: int, judge_teacher: Callable[[Sites], None]) -> None:
        """Takes `steps` Gibbs steps, and leaves the averages over the last 75% of them in the structure."""
        # The last fit's averages weigh as much as half of this fit's steps.
        earlier = steps // 2 if self._structure.mean_blankets else 0
        for step in range(-3, steps):
            self._posterior(self._kernel).refine_sites()
            if step < 0:  # The sites start flat, and need a few sweeps before they can judge a group.
                continue
            if step % 4 == 0:
                judge_teacher(self._sites)
            if step % 2 == 0 and self._shown:
                self._sample_blanket(self._shown[step // 2 % len(self._shown)])
            self._sample_slot(step % SLOTS)
            if step >= steps // 4:
                self._structure.note(1 / (step - steps // 4 + 1 + earlier))

    def wage_factor(self) -> float:
        """Returns the factor on the strength of `ENDING` that the answers call for."""
        feature = self._features[ENDING] * _rare(ENDING, 1)[0]
        factors, prior = feature.new_tensor([*_WAGES.items()]).T
        gains = _gains(self._posterior(self._kernel - _gram(feature)), feature, factors)[:, 0]
        return float(((gains + prior.log()).softmax(dim=0) @ factors.log().to(gains)).exp())

    def _posterior(self, kernel: Tensor) -> Posterior:
        return Posterior(self._sites, self._offset(self._structure.share, self._structure.peak_share), kernel)

    def _offset(self, network_share: float, peak_share: float) -> Tensor:
        return network_share * self._gaps + peak_share * self._peak_gaps

    def _sample_blanket(self, name: str) -> None:
        structure, gram = self._structure, self._blankets[name]
        rest = self._kernel - structure.blankets[name] ** 2 * gram
        posteriors = [self._posterior(rest + strength**2 * gram) for strength in _BLANKET_STRENGTHS]
        choice = self._choose(torch.stack([x.log_evidence for x in posteriors]) + rest.new_tensor(_BLANKET_PRIOR).log())
        structure.blankets[name] = _BLANKET_STRENGTHS[choice]
        self._kernel = rest + structure.blankets[name] ** 2 * gram
        if self._gaps.any():
            evidence = [posteriors[choice].given(self._offset(x, structure.peak_share))[1] for x in _NETWORK_SHARES]
            structure.share = _NETWORK_SHARES[
                self._choose(torch.stack(evidence) + rest.new_tensor(_NETWORK_PRIOR).log())
            ]
        evidence = [posteriors[choice].given(self._offset(structure.share, x))[1] for x in _PEAK_SHARES]
        structure.peak_share = _PEAK_SHARES[self._choose(torch.stack(evidence))]

    def _sample_slot(self, number: int) -> None:
        held = self._structure.slots[number]
        rest = self._kernel - self._slot_kernel(held)
        posterior, strengths = self._posterior(rest), rest.new_tensor(_STRENGTHS, dtype=torch.float32)
        options: list[tuple[Group, float] | None] = [None]
        scores = [strengths.new_tensor([math.log(1 - sum(_SLOT_PRIOR.values()))])]
        for name, prior in _SLOT_PRIOR.items():
            places = self._rng.permutation(len(self._groups[name]))[
                : min(_CANDIDATES // self._features[name].shape[2], 64)
            ].tolist()
            if held and held[0][0] == name and self._places[held[0]] not in places:
                places[0] = self._places[held[0]]
            if places:
                gains = _gains(posterior, self._features[name][:, places], strengths)
                scores.append(gains.flatten() + math.log(prior / gains.numel()))
                options += [(self._groups[name][place], strength) for strength in _STRENGTHS for place in places]
        self._structure.slots[number] = options[self._choose(torch.cat(scores))]
        self._kernel = rest + self._slot_kernel(self._structure.slots[number])

    def _slot_kernel(self, slot: tuple[Group, float] | None) -> Tensor | float:
        return slot[1] ** 2 * _gram(self._features[slot[0][0]][:, self._places[slot[0]]]) if slot else 0.0

    def _choose(self, log_p: Tensor) -> int:
        return int(np.argmax(log_p.numpy(force=True) + self._rng.gumbel(size=len(log_p))))


def _gains(posterior: Posterior, features: Tensor, strengths: Tensor) -> Tensor:
    """Returns the (strengths, groups) log-evidence that adding each of (rows, groups, functions) groups would gain."""
    whitened = posterior.whiten(features.flatten(1)).view_as(features).transpose(0, 1)
    scale = strengths[:, None, None, None]
    identity = torch.eye(features.shape[2], device=features.device)
    factor, failed = torch.linalg.cholesky_ex(identity + scale.square() * (whitened.mT @ whitened))
    pulls = torch.einsum("p,pgf->gf", posterior.pull.float(), features)[..., None]
    fit = torch.linalg.solve_triangular(factor, scale * pulls, upper=False).square().sum(dim=(2, 3))
    return torch.where(failed > 0, -torch.inf, fit / 2 - factor.diagonal(dim1=2, dim2=3).log().sum(dim=2))


def _gram(features: Tensor) -> Tensor:
    flat = features.flatten(1).double()
    return flat @ flat.T
