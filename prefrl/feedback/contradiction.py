"""Finds the answers of earlier stages that a later stage contradicts, whatever model learns the reward.

A taste is taken to be a sum of smooth functions, each of one input. A greedy search by Bayesian evidence decides for
which inputs the earlier and the later answers need different functions. The taste that is now wanted has the later
function for those inputs, and keeps the earlier one for all others, even if the later teacher ignores them. An earlier
answer is overruled if the wanted taste explains it clearly worse than the earlier taste did.

Answers are regressed, from -1 to 1, on the direction in which their two fragments differ. The length of that
difference is left out, since the clips of a trained agent differ far less than those of an untrained one.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from prefrl.core import Comparison, Fragment
from prefrl.feedback.dataset import Dataset
from prefrl.feedback.orders import implied_pairs

_MOST_NUMBERS = 512
"""A column with more numbers than this in a step, such as a picture, counts as one input."""
_CELLS = 16
"""Such a column is averaged down to this many cells a side."""
_BINS = 256
"""Tokens and other choices are counted in this many bins."""
_QUANTILES = 256
"""A number is read as its rank among so many quantiles, so that a few wild clips cannot make the rest look alike."""
_RISES = 16
"""The function of one number is made up of so many soft steps, evenly spaced over its ranks."""
_SEARCHED_PAIRS = 160
"""The most earlier pairs, and the most later ones, that the search reads."""
_CANDIDATES = 6
"""The search tries this many inputs for the earlier answers, and as many for the later ones."""
_MOVES = 4
"""The most steps in each half of the search, each of which gives one input a role."""
_NOISE = 0.7
"""The variance of an answer around the taste, whose own variance is 1."""
_WORSE = 0.9
"""An answer is overruled if its squared error grows by more than this."""
_FURTHER_CHANGE = 3.0
"""The log-evidence that each changed input after the first must also gain, since a correction is about few things."""
_REST = "all inputs together"


class _Role(NamedTuple):
    """The prior variances of an input's functions: one that all answers share, and one for each side alone."""

    shared: float
    earlier: float
    later: float
    cost: float
    """The log-evidence that the role must gain."""

    def tastes(self) -> Tensor:
        """Returns the variances of those three functions in the earlier taste and in the wanted one, as (2, 3)."""
        kept = 0.0 if self.later else self.earlier
        return torch.tensor([[self.shared, self.earlier, 0.0], [self.shared, kept, self.later]])


_ROLES = (_Role(1, 0, 0, 2), _Role(0.15, 0, 0, 2), _Role(0, 1, 0, 4), _Role(0, 1, 1, 4), _Role(0, 0, 1, 5))
_BACKGROUND = {_REST: _Role(0.1, 0, 0, 0)}


@dataclass(frozen=True)
class Verdict:
    overruled: frozenset[str] = frozenset()
    """The ids of the earlier answers that no longer count."""
    inputs: tuple[str, ...] = ()
    """The inputs about which the taste has changed, as in `obs[6]`."""


class Corrected(Dataset):
    """The dataset of a stage. It holds the earlier answers too, and shows those that the later ones leave standing.

    What it shows depends only on what it holds, so a resumed stage sees the same.
    """

    def __init__(self, max_pairs: int, max_bytes: int) -> None:
        super().__init__(max_pairs, max_bytes)
        self.earlier: set[str] = set()
        self._features: _Features | None = None
        self._judged: tuple[tuple[int, int], Verdict, list[Comparison]] = (0, 0), Verdict(), []

    def inherit(self, comparisons: Iterable[Comparison]) -> None:
        """Takes the earlier answers, before any others."""
        self.extend(comparisons)
        self.earlier = {c.query.id for c in self._comparisons}

    def verdict(self) -> Verdict:
        return self._judge()[0]

    def __len__(self) -> int:
        return len(self._judge()[1])

    def __getitem__(self, index: int) -> Comparison:
        return self._judge()[1][index]

    def __iter__(self) -> Iterator[Comparison]:
        return iter(self._judge()[1])

    def _judge(self) -> tuple[Verdict, list[Comparison]]:
        if (content := (self.added, len(self._comparisons))) != self._judged[0]:
            held, verdict = list(self._comparisons), Verdict()
            earlier, later = (implied_pairs(c for c in held if (c.query.id in self.earlier) == x) for x in (1, 0))
            if earlier and later:
                self._features = self._features or _Features(earlier)
                verdict = _compare(earlier, later, self._features)
            self._judged = content, verdict, [c for c in held if c.query.id not in verdict.overruled]
        return self._judged[1:]


class _Features:
    """Sums up a fragment by a few numbers for each input. The `earlier` pairs give each number its ranks."""

    def __init__(self, earlier: Sequence[Comparison]) -> None:
        steps = [_columns(fragment) for pair in _spread(earlier) for fragment in pair.query.fragments]
        pooled = {name: torch.cat([columns[name] for columns in steps]) for name in steps[0]}
        places = {name: torch.linspace(0, len(x) - 1, _QUANTILES).long() for name, x in pooled.items() if x.ndim == 2}
        self._quantiles = {name: pooled[name].sort(dim=0).values[x].T.contiguous() for name, x in places.items()}
        self._known: dict[bytes, Tensor] = {}
        self._widths = {name: len(x) for name, x in self._by_input(steps[0]).items()}

    def gaps(self, pairs: Sequence[Comparison]) -> dict[str, Tensor]:
        """Returns, by input, the (pairs, features) differences between the first fragments and the second."""
        sides = torch.stack([self._of(fragment) for pair in pairs for fragment in pair.query.fragments])
        return dict(zip(self._widths, (sides[::2] - sides[1::2]).split([*self._widths.values()], dim=1), strict=True))

    def _of(self, fragment: Fragment) -> Tensor:
        if fragment.public not in self._known:
            self._known[fragment.public] = torch.cat([*self._by_input(_columns(fragment)).values()])
        return self._known[fragment.public]

    def _by_input(self, columns: Mapping[str, Tensor]) -> dict[str, Tensor]:
        features = {}
        for name, column in columns.items():
            if not column.is_floating_point():
                features[name] = torch.bincount(column % _BINS, minlength=_BINS) / len(column)
            elif column.ndim > 2:
                features[name] = column.mean(dim=0).flatten()
            else:
                quantiles, numbers = self._quantiles[name], column.T.contiguous()
                below, up_to = (torch.searchsorted(quantiles, numbers, right=x) for x in (False, True))
                ranks = (below + up_to)[..., None] / (2 * _QUANTILES)
                functions = (2 * _RISES * (ranks - torch.linspace(0, 1, _RISES))).sigmoid().mean(dim=1)
                features |= {f"{name}[{place}]" if len(functions) > 1 else name: x for place, x in enumerate(functions)}
        return features


def _columns(fragment: Fragment) -> dict[str, Tensor]:
    """Returns a fragment's columns as (steps,) choices, (steps, numbers) or (steps, 1, cells, cells) pictures."""
    steps = fragment.open()
    arrays = {name: column[1:] for name, column in steps.states.items()} | {"action": steps.actions}
    columns = {"the ending": (torch.arange(len(steps)) >= len(steps) - steps.absorbed).float()[:, None]}
    for name, array in arrays.items():
        if array.ndim == 1 and array.dtype.kind in "iu":
            columns[name] = torch.from_numpy(array.astype(np.int64))
        elif array[0].size <= _MOST_NUMBERS:
            columns[name] = torch.from_numpy(array.astype(np.float32)).reshape(len(array), -1)
        else:
            planes = torch.from_numpy(array.astype(np.float32)).reshape(len(array), 1, -1, array.shape[-1])
            columns[name] = torch.nn.functional.adaptive_avg_pool2d(planes, (3 * _CELLS, _CELLS))
    return columns


def _spread(pairs: Sequence[Comparison]) -> Sequence[Comparison]:
    """Returns as many of the pairs as the search reads, evenly spaced."""
    return [pairs[place] for place in np.unique(np.linspace(0, len(pairs) - 1, _SEARCHED_PAIRS).round().astype(int))]


def _answers(pairs: Sequence[Comparison]) -> Tensor:
    return 2 * torch.tensor([pair.p_first for pair in pairs]) - 1


def _compare(earlier: Sequence[Comparison], later: Sequence[Comparison], features: _Features) -> Verdict:
    searched = [*(old := _spread(earlier)), *_spread(later)]
    gaps, answers, is_later = features.gaps(searched), _answers(searched), torch.arange(len(searched)) >= len(old)
    # An input that hardly differs between fragments must not be blown up.
    sizes = torch.stack([x.square().sum(dim=1).mean().sqrt() for x in gaps.values()])
    if not sizes.any():
        return Verdict()
    sizes = sizes.clamp(min=sizes[sizes > 0].median().item())

    def scaled(by_input: Mapping[str, Tensor]) -> dict[str, Tensor]:
        each = {name: x / size for (name, x), size in zip(by_input.items(), sizes, strict=True)}
        return each | {_REST: torch.cat([*each.values()], dim=1) / sizes.numel() ** 0.5}

    regression = _Regression(scaled(gaps), answers, is_later)
    roles = regression.search()
    if not (changed := tuple(name for name, role in roles.items() if role.later)):
        return Verdict()
    before, wanted = regression.predict(roles, scaled(features.gaps(earlier)))
    worse = (_answers(earlier) - wanted).square() - (_answers(earlier) - before).square()
    by_answer: dict[str, list[float]] = {}
    for pair, loss in zip(earlier, worse.tolist(), strict=True):
        by_answer.setdefault(pair.query.id, []).append(loss)
    return Verdict(frozenset(key for key, losses in by_answer.items() if np.mean(losses) > _WORSE), changed)


class _Regression:
    """A Gaussian process from the (pairs, features) `gaps` of each input to the (pairs,) `answers`."""

    def __init__(self, gaps: Mapping[str, Tensor], answers: Tensor, is_later: Tensor) -> None:
        self._gaps, self._answers = gaps, answers
        self._sides = torch.stack([torch.ones_like(is_later), ~is_later, is_later]).float()
        """Which pairs the shared, the earlier and the later functions bear on, as (3, pairs)."""
        self._grams = {name: gaps[name] @ gaps[name].T for name in dict.fromkeys([_REST, *self._candidates()])}

    def search(self) -> dict[str, _Role]:
        """Returns the inputs' roles. It first finds the best single taste, which any change must then beat."""
        roles = dict(_BACKGROUND)
        for offered in (_ROLES[:1], _ROLES):
            for _ in range(_MOVES):
                options = [roles, *(roles | {name: role} for name, role in product(self._grams, offered))]
                if (best := max(options, key=self._score)) is roles:
                    break
                roles = best
        return roles

    def predict(self, roles: Mapping[str, _Role], gaps: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Returns the answers that the earlier taste gives for these gaps, and those that the wanted one gives."""
        factor, lengths = self._factor(roles)
        pulls = self._sides * torch.cholesky_solve(self._answers[:, None], factor)[:, 0] / lengths
        sums, squares = torch.zeros(2, 2, len(gaps[_REST]))
        for name, role in roles.items():
            sums += role.tastes() @ pulls @ self._gaps[name] @ gaps[name].T
            squares += role.tastes().sum(dim=1, keepdim=True) * gaps[name].square().sum(dim=1)
        before, wanted = (sums / squares.clamp(min=1e-12).sqrt()).clamp(-1, 1)
        return before, wanted

    def _candidates(self) -> Iterator[str]:
        """Yields the inputs along which the earlier answers agree best with one another, and then the later ones."""
        directions = {name: torch.nn.functional.normalize(x, dim=1) for name, x in self._gaps.items()}
        for answers in self._sides[1:] * self._answers:
            yield from sorted(directions, key=lambda name: -(answers @ directions[name]).norm())[:_CANDIDATES]

    def _factor(self, roles: Mapping[str, _Role]) -> tuple[Tensor, Tensor]:
        """Returns the Cholesky factor of the answers' covariance, and the (pairs,) lengths that were left out."""
        kernel, squares = torch.zeros_like(self._grams[_REST]), torch.zeros_like(self._answers)
        for name, role in roles.items():
            kernel += self._grams[name] * (self._sides.T * torch.tensor(role[:3]) @ self._sides)
            squares += role.tastes().sum(dim=1) @ self._sides[1:] * self._grams[name].diagonal()
        lengths = squares.clamp(min=1e-12).sqrt()
        # What the later teacher ignores leaves its answers less explained, and so counts as noise.
        return torch.linalg.cholesky((kernel / lengths / lengths[:, None]).fill_diagonal_(1 + _NOISE)), lengths

    def _score(self, roles: Mapping[str, _Role]) -> float:
        factor = self._factor(roles)[0]
        misfit = torch.linalg.solve_triangular(factor, self._answers[:, None], upper=False).square().sum() / 2
        further = max(sum(role.later > 0 for role in roles.values()) - 1, 0)
        costs = sum(role.cost for role in roles.values()) + _FURTHER_CHANGE * further
        return -(misfit + factor.diagonal().log().sum()).item() - costs
