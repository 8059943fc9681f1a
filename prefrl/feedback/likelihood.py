"""The probability of answers of any kinds, given their fragments' returns. A learner needs nothing else of them."""

import copy
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from prefrl.core import Comparison, Marks
from prefrl.errors import UsageError
from prefrl.feedback.kinds import Kind, Pairs, Strength, known_kinds
from prefrl.feedback.kinds.pairs import ByPairs
from prefrl.feedback.losses import BradleyTerry, Loss, RaoKupper, TeacherModel
from prefrl.feedback.orders import sittings_of

_GRADED = 0.05
"""The networks read pairs as strengths once more than this share of them is graded."""


class Guess(NamedTuple):
    """An answer that the model gives itself."""

    marks: Marks
    kind: str = Pairs().name


Label = Comparison | Guess
AnyLabel = TypeVar("AnyLabel", bound=Label)


class Form(NamedTuple):
    """What answers must share to be weighed in one tensor. Each has a *row* for every number that it bears on."""

    kind: str
    clips: int
    absolute: bool

    @property
    def rows(self) -> int:
        return self.clips - (not self.absolute)

    def to_rows(self, values: Tensor) -> Tensor:
        """Turns (answers * clips, ...) values into (answers * rows, ...): themselves, or their gaps to the last."""
        by_answer = values.unflatten(0, (-1, self.clips))
        return values if self.absolute else (by_answer[:, :-1] - by_answer[:, -1:]).flatten(0, 1)

    def to_returns(self, rows: Tensor) -> Tensor:
        """Returns (..., clips) returns that have these (..., rows)."""
        if self.absolute:
            return rows
        returns = torch.nn.functional.pad(rows, (0, 1))
        return returns - returns.mean(dim=-1, keepdim=True)


class Likelihood:
    """Gives each answer the loss of its kind.

    `criterion` is the loss for pairs. If it is the user's own, it also serves graded answers and rankings.
    """

    def __init__(self, asked: Kind, criterion: Loss, flip_rate: float) -> None:
        self._kinds, self._criterion, self._flip_rate = known_kinds(asked), criterion, flip_rate
        self._is_ours = type(criterion) in (BradleyTerry, RaoKupper)
        self._models: dict[Form, Kind] = {}
        self._sittings: Mapping[str, Hashable] = {}
        if not self._is_ours and asked.name not in ("pairs", "strength", "ranking"):
            raise UsageError(f"reward.loss is for pairs, and feedback={asked.name} has its own. Leave one of them out.")

    def assume(self, flip_rate: float, tie_share: float) -> None:
        """Takes what has been estimated about the teacher, unless the loss for pairs has no use for that."""
        if isinstance(self._criterion, TeacherModel):
            self._criterion.assume(flip_rate, tie_share)
            self._flip_rate = flip_rate

    def form_of(self, label: Label) -> Form:
        return Form(label.kind, len(label.marks or ()), self._kinds[label.kind].absolute)

    def by_form(self, labels: Iterable[AnyLabel]) -> dict[Form, list[AnyLabel]]:
        groups = defaultdict(list)
        for label in labels:
            groups[self.form_of(label)].append(label)
        return groups

    def prepare(self, pool: Sequence[Comparison], ties_are_grades: bool) -> None:
        """Chooses the models for a fit. Pairs count as strengths if some are graded, as a mean of two opinions may be.

        With `ties_are_grades`, any grade or tie suffices for that, and the margin of a tie is then learned. The
        networks keep the criterion's margin until grades are common, as their settings for sparse rewards rest on it.
        """
        plain, least = ((0, 1), 0.0) if ties_are_grades else ((0, 0.5, 1), _GRADED)
        self._models, self._sittings = {}, sittings_of(pool)
        for form, labels in self.by_form(pool).items():
            if self._is_ours and form.kind == "pairs" and np.mean([c.p_first not in plain for c in labels]) > least:
                self._models[form] = Strength()

    def learns(self, form: Form) -> bool:
        return self._model(form).learns

    def calibrate(self, labels: Sequence[Label], returns: Tensor) -> None:
        """Learns the thresholds of labels of one form, from (draws, labels, clips) predictions."""
        self._model(self.form_of(labels[0])).calibrate(*self._columns(labels), returns.double().numpy(force=True))

    def losses(self, labels: Sequence[Label], returns: Tensor) -> Tensor:
        """Returns the (draws, labels) losses of labels of one form, given (draws, labels, clips) returns."""
        model, terms = self._terms(labels, returns)
        return model.mistaken_loss(returns, terms, self._flip_rate)

    def agreement(self, labels: Sequence[Label], returns: Tensor) -> Tensor:
        """Returns each label's (draws, labels) probability from a teacher without mistakes, where chance is a half."""
        model, terms = self._terms(labels, returns)
        return model.agreement(returns, terms)

    def of_batch(self, labels: Sequence[Label]) -> Callable[[Tensor], Tensor]:
        """Returns a function from the (draws, fragments) returns of any labels to their (draws, labels) losses."""
        forms = [self.form_of(label) for label in labels]
        starts = np.cumsum([0, *(form.clips for form in forms)])
        groups = {form: [place for place, other in enumerate(forms) if other == form] for form in dict.fromkeys(forms)}
        order = np.argsort(np.concatenate([*groups.values()])).tolist()

        def losses(returns: Tensor) -> Tensor:
            parts = []
            for form, places in groups.items():
                selected = returns[:, (starts[places, None] + np.arange(form.clips)).ravel().tolist()]
                parts.append(self.losses([labels[place] for place in places], selected.unflatten(1, (-1, form.clips))))
            return torch.cat(parts, dim=1)[:, order]

        return losses

    def _model(self, form: Form) -> Kind:
        if form not in self._models:
            by_pairs = form.kind in (("pairs",) if self._is_ours else ("pairs", "strength", "ranking"))
            self._models[form] = ByPairs(self._criterion) if by_pairs else copy.copy(self._kinds[form.kind])
        return self._models[form]

    def _terms(self, labels: Sequence[Label], like: Tensor) -> tuple[Kind, Tensor]:
        model = self._model(self.form_of(labels[0]))
        return model, like.new_tensor(model.terms(*self._columns(labels)))

    def _columns(self, labels: Sequence[Label]) -> tuple[np.ndarray, list[Hashable]]:
        sittings = [self._sittings.get(x.query.id) if isinstance(x, Comparison) else None for x in labels]
        return np.array([label.marks for label in labels]), sittings
