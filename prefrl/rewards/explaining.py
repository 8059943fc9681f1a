"""What a reward model depends on, found by changing one input at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from prefrl.core import OBS, Trajectory, from_columns
from prefrl.formats.inputs import ACTION, Input
from prefrl.rewards.ensemble import Ensemble
from prefrl.rewards.relations import relation_in_words
from prefrl.sequences import join

_POINTS = 25
"""The number of values of a continuous input at which the reward's shape is evaluated."""
_PATCHES = 7
"""The number of patches along each side of a picture."""
_SHAPED = 4
"""The most inputs along which the reward's shape is found."""
_MATTERS = 0.05
"""An input matters if it has this share of the reward's variation."""
_EVALUATIONS = 40_000
"""The number of steps, over all inputs, that are scored to find the inputs' effects."""
_FEWEST_STEPS = 128
"""The fewest steps that are scored for each input. The other samples are multiples of it."""
_PICTURED_STEPS = 128
"""The number of steps in which each patch of a picture is swapped."""
_CANCELLING = (-0.45, -0.05)
"""The correlations between neighbouring steps at which all, and none, of an input's effect is taken to cancel.

The exact ones are -0.5 and 0. The margins keep sampling error from moving a share.
"""


@dataclass(frozen=True)
class Steps:
    """Transitions. A column of observations is (steps, 2, ...), and that of the actions (steps, 1, ...)."""

    columns: dict[str, np.ndarray]
    terminated: np.ndarray
    true_rewards: np.ndarray
    """The true reward of each step, or NaN where there is none."""
    goes_on: np.ndarray
    """Whether the next row is the episode's next step. That holds only until rows are selected."""
    absorbed_share: float
    """The share of the pieces' steps that came after an ending. Those have no rows."""

    @staticmethod
    def of(pieces: Sequence[Trajectory]) -> "Steps":
        def rows(x: Trajectory) -> dict[str, np.ndarray]:
            both_times = {key: np.stack([column[:-1], column[1:]], 1) for key, column in x.states.items()}
            return both_times | {ACTION: x.actions[:, None]}

        played = [x.played() for x in pieces]
        goes_on = join([np.arange(len(x)) < len(x) - 1 for x in played])
        ends = ~goes_on & np.repeat([x.terminated for x in played], [len(x) for x in played])
        true = join([np.asarray(x.privileged.get("true_reward", np.full(len(x), np.nan)), float) for x in played])
        return Steps(join([*map(rows, played)]), ends, true, goes_on, 1 - len(ends) / sum(map(len, pieces)))

    def __len__(self) -> int:
        return len(self.terminated)

    def __getitem__(self, rows: Any) -> "Steps":
        columns = {key: column[rows] for key, column in self.columns.items()}
        return Steps(columns, self.terminated[rows], self.true_rewards[rows], self.goes_on[rows], self.absorbed_share)

    def sample(self, count: int) -> "Steps":
        return self[np.random.default_rng(0).permutation(len(self))[:count]]

    def transitions(self) -> tuple[Any, np.ndarray, Any]:
        obs, next_obs = (from_columns({k: x[:, t] for k, x in self.columns.items() if k != ACTION}) for t in (0, 1))
        return obs, self.columns[ACTION][:, 0], next_obs

    def scored_by(self, model: Ensemble) -> np.ndarray:
        """Returns the rewards as (members, steps)."""
        return model.each(*self.transitions(), self.terminated)

    def values(self, wanted: Input) -> np.ndarray:
        """Returns the input at each of its times, as (steps, times, ...)."""
        return self.columns[wanted.column][wanted.place]

    def with_values(self, varied: Input, values: np.ndarray) -> "Steps":
        column = self.columns[varied.column].copy()
        column[varied.place] = values
        return replace(self, columns=self.columns | {varied.column: column})


@dataclass(frozen=True)
class Shape:
    """The reward along one input, with the others as they were played."""

    name: str
    points: np.ndarray
    rewards: np.ndarray
    """Each member's mean reward at each point, as (members, points)."""
    labelled: tuple[float, float]
    played: np.ndarray | None
    is_choice: bool


@dataclass(frozen=True)
class Gaze:
    """Where in a picture the reward looks, as (height, width) arrays."""

    caption: str
    frame: np.ndarray
    weights: np.ndarray


@dataclass
class Explanation:
    inputs: dict[str, float] = field(default_factory=dict)
    """The share of the reward's variation that each input and the ending have, the largest first."""
    cancelling: float = 0.0
    """The part of the variation from step to step that cancels between neighbours, and so is left out of the shares."""
    shapes: list[Shape] = field(default_factory=list)
    gazes: list[Gaze] = field(default_factory=list)
    relations: list[dict[str, Any]] = field(default_factory=list)
    ending: dict[str, float] | None = None
    beyond: dict[str, Any] | None = None
    omissions: list[str] = field(default_factory=list)
    """A sentence for each part that could not be worked out."""


def explain(model: Ensemble, inputs: Sequence[Input], labelled: Steps, played: Steps | None) -> Explanation:
    """Explains the model on the steps of the comparisons, and on those that the final agent has `played`, if any."""
    pictured = any(x.is_picture for x in inputs)
    count = 4 * _PICTURED_STEPS if pictured else max(_EVALUATIONS // max(len(inputs), 16), _FEWEST_STEPS)
    rows = np.random.default_rng(0).permutation(len(labelled))[:count]
    some = labelled[rows]
    rewards = some.scored_by(model).mean(axis=0)
    ending = _ending(model, labelled, rewards[~some.terminated])

    # The ending takes the variance that it explains, and the inputs divide the rest by their effects.
    between, within = _split_variance(model, labelled, rewards[~some.terminated]) if ending else (0.0, np.var(rewards))
    effects, lasting = _effects(model, inputs, labelled, rows)
    variances = {x.name: within * part / (effects.sum() or 1) for x, part in zip(inputs, lasting, strict=True)}
    if ending:
        variances["ending of the episode" if "ending" in variances else "ending"] = between
    whole = sum(variances.values())
    shares = {name: float(x / (whole or 1)) for name, x in sorted(variances.items(), key=lambda item: -item[1])}
    ranked = sorted(inputs, key=lambda x: -shares[x.name])
    main = [x for x in ranked if shares[x.name] >= _MATTERS and not x.is_picture]
    return Explanation(
        inputs=shares,
        cancelling=float(1 - whole / (between + within)) if effects.any() and within else 0.0,
        shapes=[_shape(model, x, labelled, played) for x in main[:_SHAPED]],
        gazes=[gaze for x in ranked if x.is_picture for gaze in _gazes(model, x, some, rewards)],
        ending=ending,
        beyond=_beyond(model, main, labelled, played) if played else None,
    )


def _effects(model: Ensemble, inputs: Sequence[Input], steps: Steps, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each input's effect on the rewards of `rows`, and the part of that which adds up over steps.

    Another step's value shows all that an input does, alone and with others (Sobol's total effect). Labels compare
    sums, so they leave a model free to add `f(next_obs) - f(obs)` for an idle input. That cancels between neighbouring
    steps, and changes no return.
    """
    donors = np.roll(rows, 1)
    followed = steps.goes_on[rows] & steps.goes_on[donors]
    some, others = (steps[np.r_[x, x[followed] + 1]] for x in (rows, donors))
    rewards = some.scored_by(model).mean(axis=0, dtype=float)
    changes = np.array([some.with_values(x, others.values(x)).scored_by(model).mean(axis=0) - rewards for x in inputs])
    now, after = changes[:, : len(rows)][:, followed], changes[:, len(rows) :]
    correlations = 2 * (now * after).sum(axis=1) / np.maximum((now**2 + after**2).sum(axis=1), 1e-30)
    effects = np.square(changes[:, : len(rows)]).mean(axis=1)
    return effects, effects * np.interp(correlations, _CANCELLING, (0, 1))


def _split_variance(model: Ensemble, labelled: Steps, usual: np.ndarray) -> tuple[float, float]:
    """Returns the rewards' variance between and within three kinds of step: usual, last, and after the ending.

    Those after it count, at their reward of 0, because an ending matters mostly by what is no longer earned.
    """
    kinds, ends = (usual, _last_rewards(model, labelled), np.zeros(1)), labelled.terminated.mean()
    weights = np.r_[np.array([1 - ends, ends]) * (1 - labelled.absorbed_share), labelled.absorbed_share]
    means, variances = np.array([x.mean() for x in kinds]), np.array([x.var() for x in kinds])
    return float(weights @ np.square(means - weights @ means)), float(weights @ variances)


def _last_rewards(model: Ensemble, labelled: Steps) -> np.ndarray:
    return labelled[labelled.terminated].sample(4 * _FEWEST_STEPS).scored_by(model).mean(axis=0)


def _shape(model: Ensemble, varied: Input, labelled: Steps, played: Steps | None) -> Shape:
    """Returns the reward along one input. It moves in `obs` and `next_obs` alike, so that its change stays the same."""
    some, known = labelled.sample(2 * _FEWEST_STEPS), labelled.values(varied)
    reached = played.values(varied)[:, -1] if played else None
    seen, values = np.r_[known.ravel(), () if reached is None else reached], some.values(varied)
    is_choice = values.dtype.kind != "f"
    ends = np.percentile(known, [1, 99]), np.percentile(seen if reached is None else reached, [1, 99])
    points = np.unique(seen) if is_choice else np.linspace(np.min(ends), np.max(ends), _POINTS)
    points = points[:: math.ceil(len(points) / (2 * _POINTS))]
    changes = 0 if is_choice else values - values[:, -1:]
    rewards = [some.with_values(varied, point + changes).scored_by(model).mean(axis=1) for point in points]
    return Shape(
        varied.name, points, np.transpose(rewards), (float(known.min()), float(known.max())), reached, is_choice
    )


def _gazes(model: Ensemble, varied: Input, some: Steps, rewards: np.ndarray) -> list[Gaze]:
    """Swaps each patch for that of another step, among the steps that stand out most."""
    order = np.argsort(-np.abs(rewards - np.median(rewards)), kind="stable")
    rows, donors = order[:_PICTURED_STEPS], order[::-1][:_PICTURED_STEPS]
    chosen, usual, rewards = some[rows], some[donors].values(varied), rewards[rows]
    pictures = chosen.values(varied)
    changes = np.zeros((len(rows), *pictures.shape[-2:]))
    down, across = ([x for x in np.array_split(np.arange(size), _PATCHES) if len(x)] for size in pictures.shape[-2:])
    for patch in ((..., slice(y[0], y[-1] + 1), slice(x[0], x[-1] + 1)) for y in down for x in across):
        swapped = pictures.copy()
        swapped[patch] = usual[patch]
        changes[patch] = np.abs(chosen.with_values(varied, swapped).scored_by(model).mean(axis=0) - rewards)[
            :, None, None
        ]
    frames = pictures[:, -1].reshape(len(rows), -1, *pictures.shape[-2:]).mean(axis=1)
    where, best, worst = "" if varied.column == OBS else f" of {varied.name}", rewards.argmax(), rewards.argmin()
    return [
        Gaze(f"Over many steps{where}", frames.mean(axis=0), changes.mean(axis=0)),
        Gaze(f"The best step, {rewards[best]:+.2f}", frames[best], changes[best]),
        Gaze(f"The worst step, {rewards[worst]:+.2f}", frames[worst], changes[worst]),
    ]


def _ending(model: Ensemble, labelled: Steps, usual: np.ndarray) -> dict[str, float] | None:
    if not (model.knows_endings and labelled.terminated.any() and len(usual)):
        return None
    last = _last_rewards(model, labelled)
    worst, best = np.percentile(last, [2, 98]).tolist()
    return {"usual_step": float(usual.mean()), "last_step": float(last.mean()), "worst": worst, "best": best}


def _beyond(model: Ensemble, main: Sequence[Input], labelled: Steps, played: Steps) -> dict[str, Any]:
    """Returns how much of the play lies outside the labelled range of an input that matters, and of which."""
    outside, inputs = np.zeros(len(played), bool), {}
    for varied in main:
        known, reached = labelled.values(varied), played.values(varied)[:, -1]
        if (left := (reached < known.min()) | (reached > known.max())).any():
            ranges = {"labelled": known, "played": reached}
            inputs[varied.name] = {
                "share": left.mean(),
                **{k: [float(x.min()), float(x.max())] for k, x in ranges.items()},
            }
            outside |= left
    theirs, ours = (x.sample(4 * _FEWEST_STEPS).scored_by(model).std(axis=0).mean() for x in (labelled, played))
    ratio = float(ours / theirs) if theirs else None
    return {"share": float(outside.mean()) if main else None, "inputs": inputs, "spread_ratio": ratio}


def percent(share: float) -> str:
    """Formats a share as a percentage, without rounding it to nothing or to everything."""
    return "under 1%" if 1e-9 < share < 0.005 else "over 99%" if 0.995 <= share < 1 - 1e-9 else f"{share:.0%}"


def in_words(found: Explanation) -> list[str]:
    """Returns the findings as sentences, without the omissions."""
    if not found.inputs:
        return []
    largest = [f"{name} {percent(share)}" for name, share in list(found.inputs.items())[:8] if share >= 0.01]
    if rest := sum(list(found.inputs.values())[len(largest) :]):
        largest.append(f"all {'others' if largest else 'inputs'} together {percent(rest)}")
    varies = any(found.inputs.values())
    lines = [f"Shares of the reward's variation: {', '.join(largest)}." if varies else "No input moves a return."]
    lines += map(relation_in_words, found.relations)
    if found.cancelling >= 0.1:
        lines.append(
            f"That leaves out {found.cancelling:.0%} of the variation from step to step, which cancels between "
            "neighbouring steps, as shaping does."
        )
    if end := found.ending:
        lines.append(
            f"A step that ends an episode earns {end['last_step']:+.2f} on average, from {end['worst']:+.2f} to "
            f"{end['best']:+.2f}, and nothing is earned after it. A usual step earns {end['usual_step']:+.2f}."
        )
    if (beyond := found.beyond) and beyond["share"] is not None:
        lines.append(f"The final agent plays beyond what was labelled in {beyond['share']:.0%} of its steps.")
        for name, x in beyond["inputs"].items():
            (low, high), (least, most) = x["played"], x["labelled"]
            lines += [
                f"Its {name} runs from {low:.3g} to {high:.3g}, and the labels show {least:.3g} to {most:.3g}."
            ] * bool(x["share"] >= 0.01)
    if beyond and beyond["spread_ratio"]:
        times = f"{beyond['spread_ratio']:.1f} times as much"
        lines.append(f"The ensemble's members disagree {times} on the final agent's play as on the labelled steps.")
    return lines
