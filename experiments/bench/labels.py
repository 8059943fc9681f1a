"""Comparisons for the bench: cut from recorded play and answered by a noisy teacher, or given by a crowd."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from gymnasium import spaces

from experiments.bench.play import TASKS, episodes_of
from prefrl.core import Comparison, Pair, Trajectory
from prefrl.formats.signature import Signature
from prefrl.queries.candidates import FixedPlay
from prefrl.queries.selectors import to_queries

STAGES = 5
"""The earlier half of the play is cut into this many stages. Each brings its share of the labels, as a round does."""
NOISES = {"clean": 0.0, "flip10": 0.1, "flip30": 0.3, "close10": 0.1}
"""The share of wrong answers. With `close10` they fall mostly on pairs whose returns are close."""
_TEST_PAIRS = 200
_DOOR_STEPS = 50


@dataclass(frozen=True)
class Recording:
    signature: Signature
    stages: list[FixedPlay]
    later: list[Pair]
    """Pairs from the later half of the play, which no learner is taught on."""


def recording(name: str) -> Recording:
    episodes, lengths = episodes_of(name), (TASKS[name].fragment_length,) * 2
    first = episodes[0]
    discrete = first.actions.dtype.kind == "i"
    signature = Signature(_box(first.observations), spaces.Discrete(2) if discrete else _box(first.actions))
    half = len(episodes) // 2
    stages = [FixedPlay(lengths, episodes[half * i // STAGES : half * (i + 1) // STAGES]) for i in range(STAGES)]
    later = FixedPlay(lengths, episodes[half:]).pairs(_TEST_PAIRS, np.random.default_rng(0))
    return Recording(signature, stages, list(later))


def true_gaps(pairs: Sequence[Pair]) -> np.ndarray:
    return np.array([a.privileged["true_reward"].sum() - b.privileged["true_reward"].sum() for a, b in pairs])


def answers(pairs: Sequence[Pair], noise: str, usual_gap: float, rng: np.random.Generator) -> list[Comparison]:
    """`usual_gap` is the typical size of the gap between two returns, against which a pair counts as close."""
    gaps = true_gaps(pairs)
    # For normal gaps, a logistic teacher at this temperature errs on a tenth of the pairs.
    chance = (1 - np.tanh(np.abs(gaps) / (0.39 * usual_gap + 1e-9))) / 2 if noise == "close10" else NOISES[noise]
    labels = (1 + np.sign(np.where(rng.random(len(gaps)) < chance, -gaps, gaps))) / 2
    return [Comparison(query, label) for query, label in zip(to_queries(pairs), labels.tolist(), strict=True)]


def door(folder: Path, rng: np.random.Generator) -> tuple[Signature, list[Comparison], list[Comparison]]:
    """Returns the crowd's comparisons among two thirds of the episodes, and those among the other third.

    A pair with a fragment on each side of that split is left out. So is one with a fragment that runs over the end of
    an episode, since that belongs to no one episode.
    """
    with np.load(folder / "steps.npz") as file:
        observations, actions, ends = file["observations"], file["actions"], file["terminals"] | file["timeouts"]
    observations = np.concatenate([observations, observations[-1:]])
    episode = np.cumsum(ends) - ends
    held_out = (rng.permutation(episode[-1] + 1) < (episode[-1] + 1) // 3)[episode]
    sides: tuple[list[Comparison], list[Comparison]] = [], []
    with (folder / "labels.csv").open(newline="") as table:
        for row in csv.DictReader(table):
            rows = [np.arange(int(row[side]), int(row[side]) + _DOOR_STEPS) for side in ("first", "second")]
            if all(episode[x[0]] == episode[x[-1]] for x in rows) and held_out[rows[0][0]] == held_out[rows[1][0]]:
                first, second = (Trajectory({"obs": observations[x[0] : x[-1] + 2]}, actions[x]) for x in rows)
                sides[int(held_out[rows[0][0]])].append(
                    Comparison(*to_queries([(first, second)]), float(row["p_first"]))
                )
    training = [sides[0][place] for place in rng.permutation(len(sides[0]))]
    return Signature(_box(observations), _box(actions)), training, sides[1]


def _box(column: np.ndarray) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, column.shape[1:], np.float32)
