"""What a reward model depends on, found by changing one input at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from prefrl.core import OBS, Trajectory, from_columns
from prefrl.formats.inputs import ACTION, Input
from prefrl.rewards.ensemble import Ensemble
from prefrl.sequences import join

_POINTS, _PATCHES = 25, 7
_SHAPED, _MATTERS = 4, 0.05
"""Shapes are found for at most so many inputs. One matters if it has this share of the reward's variation."""
_EVALUATIONS, _FEWEST_STEPS, _PICTURED_STEPS = 40_000, 128, 128


@dataclass(frozen=True)
class Steps:
    """Unrelated transitions. A column of observations is (steps, 2, ...), and that of the actions (steps, 1, ...)."""

    columns: dict[str, np.ndarray]
    terminated: np.ndarray
    true_rewards: np.ndarray
    """They are NaN where there are none."""

    @staticmethod
    def of(pieces: Sequence[Trajectory]) -> "Steps":
        def rows(x: Trajectory) -> dict[str, np.ndarray]:
            return {k: np.stack([own[:-1], own[1:]], 1) for k, own in x.states.items()} | {ACTION: x.actions[:, None]}

        ends = join([(np.arange(len(x)) == len(x) - 1) & x.terminated for x in pieces])
        true = join([np.asarray(x.privileged.get("true_reward", np.full(len(x), np.nan)), float) for x in pieces])
        return Steps(join([*map(rows, pieces)]), ends, true)

    def __len__(self) -> int:
        return len(self.terminated)

    def __getitem__(self, rows: Any) -> "Steps":
        return Steps({k: x[rows] for k, x in self.columns.items()}, self.terminated[rows], self.true_rewards[rows])

    def sample(self, count: int) -> "Steps":
        return self[np.random.default_rng(0).permutation(len(self))[:count]]

    def transitions(self) -> tuple[Any, np.ndarray, Any]:
        obs, next_obs = (from_columns({k: x[:, t] for k, x in self.columns.items() if k != ACTION}) for t in (0, 1))
        return obs, self.columns[ACTION][:, 0], next_obs

    def scored_by(self, model: Ensemble) -> np.ndarray:
        """Returns the rewards as (members, steps)."""
        return model.each(*self.transitions(), self.terminated)

    def values(self, own: Input) -> np.ndarray:
        """Returns the input at each of its times, as (steps, times, ...)."""
        return self.columns[own.column][own.place]

    def with_values(self, own: Input, values: np.ndarray) -> "Steps":
        column = self.columns[own.column].copy()
        column[own.place] = values
        return replace(self, columns=self.columns | {own.column: column})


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
    inputs: dict[str, float]
    """Each input's share of the reward's variation, the largest first."""
    shapes: list[Shape] = field(default_factory=list)
    gazes: list[Gaze] = field(default_factory=list)
    ending: dict[str, float] | None = None
    beyond: dict[str, Any] | None = None


def explain(model: Ensemble, inputs: Sequence[Input], labelled: Steps, played: Steps | None) -> Explanation:
    """`labelled` are steps of the comparisons, and `played` those of the final agent, if there is one."""
    pictured = any(own.is_picture for own in inputs)
    some = labelled.sample(
        4 * _PICTURED_STEPS if pictured else max(_EVALUATIONS // max(len(inputs), 16), _FEWEST_STEPS)
    )
    rewards, others = some.scored_by(model).mean(axis=0), some[np.roll(np.arange(len(some)), 1)]
    # Another step's value shows all that the input does, alone and with others (Sobol's total effect).
    effects = {x: np.var(some.with_values(x, others.values(x)).scored_by(model).mean(axis=0) - rewards) for x in inputs}
    ranked = sorted(inputs, key=lambda own: -effects[own])
    shares = {own.name: float(effects[own] / (sum(effects.values()) or 1)) for own in ranked}
    main = [own for own in ranked if shares[own.name] >= _MATTERS and not own.is_picture]
    return Explanation(
        inputs=shares,
        shapes=[_shape(model, own, labelled, played) for own in main[:_SHAPED]],
        gazes=[gaze for own in ranked if own.is_picture for gaze in _gazes(model, own, some, rewards)],
        ending=_ending(model, labelled, rewards[~some.terminated]),
        beyond=_beyond(model, main, labelled, played) if played else None,
    )


def _shape(model: Ensemble, own: Input, labelled: Steps, played: Steps | None) -> Shape:
    """Both times of an observation move together, so that its change over the step stays as it was."""
    some, known = labelled.sample(2 * _FEWEST_STEPS), labelled.values(own)
    reached = played.values(own)[:, -1] if played else None
    seen, values = np.r_[known.ravel(), () if reached is None else reached], some.values(own)
    is_choice = values.dtype.kind != "f"
    ends = np.percentile(known, [1, 99]), np.percentile(seen if reached is None else reached, [1, 99])
    points = np.unique(seen) if is_choice else np.linspace(np.min(ends), np.max(ends), _POINTS)
    points = points[:: math.ceil(len(points) / (2 * _POINTS))]
    changes = 0 if is_choice else values - values[:, -1:]
    rewards = [some.with_values(own, point + changes).scored_by(model).mean(axis=1) for point in points]
    return Shape(own.name, points, np.transpose(rewards), (float(known.min()), float(known.max())), reached, is_choice)


def _gazes(model: Ensemble, own: Input, some: Steps, rewards: np.ndarray) -> list[Gaze]:
    """Swaps each patch for that of another step, among the steps that stand out most."""
    order = np.argsort(-np.abs(rewards - np.median(rewards)), kind="stable")
    rows, donors = order[:_PICTURED_STEPS], order[::-1][:_PICTURED_STEPS]
    chosen, usual, rewards = some[rows], some[donors].values(own), rewards[rows]
    pictures = chosen.values(own)
    changes = np.zeros((len(rows), *pictures.shape[-2:]))
    down, across = ([x for x in np.array_split(np.arange(size), _PATCHES) if len(x)] for size in pictures.shape[-2:])
    for patch in ((..., slice(y[0], y[-1] + 1), slice(x[0], x[-1] + 1)) for y in down for x in across):
        swapped = pictures.copy()
        swapped[patch] = usual[patch]
        changes[patch] = np.abs(chosen.with_values(own, swapped).scored_by(model).mean(axis=0) - rewards)[:, None, None]
    frames = pictures[:, -1].reshape(len(rows), -1, *pictures.shape[-2:]).mean(axis=1)
    where, best, worst = "" if own.column == OBS else f" of {own.name}", rewards.argmax(), rewards.argmin()
    return [
        Gaze(f"Over many steps{where}", frames.mean(axis=0), changes.mean(axis=0)),
        Gaze(f"The best step, {rewards[best]:+.2f}", frames[best], changes[best]),
        Gaze(f"The worst step, {rewards[worst]:+.2f}", frames[worst], changes[worst]),
    ]


def _ending(model: Ensemble, labelled: Steps, usual: np.ndarray) -> dict[str, float] | None:
    if not (model.knows_endings and labelled.terminated.any() and len(usual)):
        return None
    last = labelled[labelled.terminated].sample(4 * _FEWEST_STEPS).scored_by(model).mean(axis=0)
    worst, best = np.percentile(last, [2, 98]).tolist()
    return {"usual_step": float(usual.mean()), "last_step": float(last.mean()), "worst": worst, "best": best}


def _beyond(model: Ensemble, main: Sequence[Input], labelled: Steps, played: Steps) -> dict[str, Any]:
    """Returns how much of the play lies outside the labelled range of an input that matters, and of which."""
    outside, inputs = np.zeros(len(played), bool), {}
    for own in main:
        known, reached = labelled.values(own), played.values(own)[:, -1]
        if (left := (reached < known.min()) | (reached > known.max())).any():
            ranges = {"labelled": known, "played": reached}
            inputs[own.name] = {
                "share": left.mean(),
                **{k: [float(x.min()), float(x.max())] for k, x in ranges.items()},
            }
            outside |= left
    theirs, ours = (x.sample(4 * _FEWEST_STEPS).scored_by(model).std(axis=0).mean() for x in (labelled, played))
    ratio = float(ours / theirs) if theirs else None
    return {"share": float(outside.mean()) if main else None, "inputs": inputs, "spread_ratio": ratio}


def in_words(own: Explanation) -> list[str]:
    largest = [f"{name} {share:.0%}" for name, share in list(own.inputs.items())[:8] if share >= 0.01]
    lines = [f"Shares of the reward's variation: {', '.join(largest)}." if largest else "The reward does not vary."]
    if end := own.ending:
        lines.append(
            f"A step that ends an episode earns {end['last_step']:+.2f} on average, from {end['worst']:+.2f} to "
            f"{end['best']:+.2f}, and nothing is earned after it. A usual step earns {end['usual_step']:+.2f}."
        )
    if (beyond := own.beyond) and beyond["share"] is not None:
        lines.append(f"The final agent plays beyond what was labelled in {beyond['share']:.0%} of its steps.")
        for name, x in beyond["inputs"].items():
            (low, high), (least, most) = x["played"], x["labelled"]
            lines += [
                f"Its {name} runs from {low:.3g} to {high:.3g}, and the labels show {least:.3g} to {most:.3g}."
            ] * bool(x["share"] >= 0.01)
    if beyond and beyond["spread_ratio"]:
        lines.append(
            f"On its play, the members disagree {beyond['spread_ratio']:.1f} times as much as on the labelled steps."
        )
    return lines
