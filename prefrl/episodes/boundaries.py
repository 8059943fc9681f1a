"""Where the episodes of flat arrays end, and how. Each tool means something else by its flags."""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from prefrl.errors import UsageError

logger = logging.getLogger(__name__)

FLAGS = ("terminals", "terminations", "timeouts", "dones", "episode_starts")
_BLOCK_BYTES = 4 << 20
"""The most bytes of observations that are compared at a time."""
_MOST_ENVS = 1_024
"""The largest number of environments whose interleaved rows are detected."""
_SOME_ENDS = 64
"""The number of episode ends, from the start of the file, that are inspected to tell what the flags mean."""
_LONG_RUN = 5
"""Flags that come in runs of this many rows on average mark a goal, and not as many episodes of one step."""


@dataclass(frozen=True)
class Boundaries:
    """Where and how the episodes end. Each array has an entry for each episode."""

    ends: np.ndarray
    terminal: np.ndarray
    timed_out: np.ndarray
    has_last_observations: bool
    """Whether `next_observations` holds what followed each episode's last step."""


def find_boundaries(
    path: Path, arrays: Mapping[str, Any], names: Mapping[str, str], observed: Sequence[str], envs: int
) -> Boundaries:
    """An episode ends at a flag, wherever `next_observations` is not the next row, and with its environment's rows."""
    rows = arrays["actions"].shape[0]
    if not rows:
        return Boundaries(np.empty(0, int), np.empty(0, bool), np.empty(0, bool), False)
    flags = {column: _flags(path, arrays[column], names[column]) for column in FLAGS if column in arrays}
    none, has_next = np.zeros(rows, bool), all(f"next_{name}" in arrays for name in observed)
    timeouts = flags.get("timeouts", none)
    # Gymnasium's flag holds even at a time limit. `dones` never does, nor `terminals` that are set at every one.
    loose = flags.get("terminals", none if "terminations" in flags else flags.get("dones", none))
    terminal = flags.get("terminations", none) | (loose & ~timeouts if loose[timeouts].all() else loose)
    ended = timeouts | flags.get("dones", none) | np.roll(flags.get("episode_starts", none), -1)
    if not (ended | terminal).all():
        _refuse_interleaving(path, arrays, observed, has_next, ended | terminal)
    breaks = _breaks(arrays, observed) if has_next else none
    has_limits = bool(timeouts[:-1].any())
    in_runs = _come_in_runs(terminal & ~breaks, 2 if has_next or has_limits else _LONG_RUN)
    if in_runs and not (terminal | ended).all():
        if not (has_next or has_limits):
            raise UsageError(
                f"{path} flags long runs of rows as terminal, as D4RL's antmaze does near its goal, and nothing shows "
                "where its episodes end. Add 'timeouts' or 'next_observations'."
            )
        logger.warning("%s: play goes on over runs of terminal rows, as in antmaze, so they end no episode.", path)
        terminal, ended = terminal & breaks & ~timeouts, timeouts
    ended = ended | terminal
    # Where play seems to run on over every end, the jump to the next episode lies within some row.
    jump = _jump(np.flatnonzero(ended), arrays, observed) if 2 * (breaks & ended).sum() < ended.sum() else None
    if jump == "after" and not in_runs and not _rewards_after(np.flatnonzero(ended), arrays):
        raise UsageError(
            f"{path}: the row after each episode's end is no step but its reset, as Gymnasium's vector environments "
            "give one. Leave those rows out, and save one environment's rows after another's, with the last of each "
            "flagged in 'timeouts'."
        )
    breaks = breaks & ~ended
    if 2 * breaks.sum() > (~ended).sum() > _LONG_RUN:
        raise UsageError(
            f"{path}: in {breaks.sum():,} of {rows:,} rows, '{names['next_' + observed[0]]}' is not the next row's "
            "observation, though no episode ends there. The rows may be shuffled, or the two arrays rounded or scaled "
            "differently. Save them in the order of play or, to read each row as an episode, flag all in 'timeouts'."
        )
    if not (has_next or flags):
        logger.warning("%s has no terminals, timeouts or next_observations, so it is one episode.", path)
    ends = np.union1d(np.flatnonzero(ended | breaks) + 1, np.arange(1, envs + 1) * (rows // envs))
    terminal = terminal[ends - 1]
    if flags.keys() <= {"dones", "episode_starts"}:
        terminal = terminal & ~at_time_limit(np.diff(ends, prepend=0))
    return Boundaries(ends, terminal, timeouts[ends - 1], has_next and jump != "at")


def at_time_limit(lengths: np.ndarray) -> np.ndarray:
    """Flags the episodes that ended at a time limit, which is the greatest length if several episodes have it."""
    longest = lengths == lengths.max()
    return longest & (longest.sum() > 1 < lengths.max())


def _flags(path: Path, array: Any, name: str) -> np.ndarray:
    values = array[:].ravel()
    for row in np.flatnonzero(~np.isin(values, (0, 1)))[:1]:
        raise UsageError(f"{path}, row {row}: '{name}' is {values[row]}.")
    return values.astype(bool)


def _come_in_runs(flags: np.ndarray, length: int) -> bool:
    """Returns whether flags come in runs that are long on average, and so stand for a goal and not an end."""
    runs = int((flags & ~np.r_[False, flags[:-1]]).sum())
    return bool(runs and flags.sum() >= runs * length)


def _jump(ends: np.ndarray, arrays: Mapping[str, Any], observed: Sequence[str]) -> str | None:
    """Returns whether the observation changes clearly most in the rows `before`, `at` or `after` some of these ends."""
    inner = [x for x in ends[:_SOME_ENDS].tolist() if 0 < x < arrays["actions"].shape[0] - 2]
    if len(inner) < 4:
        return None
    around = [_joined(arrays, observed, slice(end - 1, end + 3)).astype(np.float32) for end in inner]
    changes = np.mean(np.abs(np.diff(around, axis=1)), axis=0)
    shares = (changes / np.maximum(changes.max(axis=0), 1e-12)).mean(axis=1)
    is_clear = shares.max() > (1.3 + 10 / len(inner)) * np.median(shares)  # Over few ends, noise differs as much.
    return ("before", "at", "after")[shares.argmax()] if is_clear else None


def _rewards_after(ends: np.ndarray, arrays: Mapping[str, Any]) -> bool:
    return "rewards" in arrays and any(arrays["rewards"][end + 1 : end + 2].any() for end in ends[:_SOME_ENDS])


def _joined(arrays: Mapping[str, Any], names: Iterable[str], rows: slice) -> np.ndarray:
    return np.concatenate([x.reshape(len(x), -1) for x in (arrays[name][rows] for name in names)], axis=1)


def _block_rows(arrays: Mapping[str, Any], observed: Sequence[str]) -> int:
    row_bytes = sum(math.prod(arrays[name].shape[1:]) * arrays[name].dtype.itemsize for name in observed)
    return max(1, _BLOCK_BYTES // max(row_bytes, 1))


def _breaks(arrays: Mapping[str, Any], observed: Sequence[str]) -> np.ndarray:
    """Flags the rows whose next observation is not the observation of the next row."""
    rows, block = arrays["actions"].shape[0], _block_rows(arrays, observed)
    breaks = np.zeros(rows, bool)
    for first in range(0, rows - 1, block):
        stop = min(first + block, rows - 1)
        for name in observed:
            breaks[first:stop] |= ~_same(arrays[f"next_{name}"][first:stop], arrays[name][first + 1 : stop + 1])
    return breaks


def _same(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns which rows are equal, as far as the coarser of the two types can tell."""
    rounding = max([1e-5, *(float(np.finfo(x.dtype).eps) for x in (first, second) if x.dtype.kind == "f")])
    return np.isclose(first, second, rtol=rounding, atol=1e-6, equal_nan=True).reshape(len(first), -1).all(axis=1)


def _refuse_interleaving(
    path: Path, arrays: Mapping[str, Any], observed: Sequence[str], has_next: bool, ended: np.ndarray
) -> None:
    """Refuses a file whose first rows follow from the row N before them, and not from their neighbour."""
    count = min(max(_block_rows(arrays, observed), 64), 4 * _MOST_ENVS)
    now, then = (_joined(arrays, [x + name for name in observed], slice(count)) for x in ("", "next_" * has_next))
    lags = range(2, min(len(now) // 4, _MOST_ENVS) + 1)
    if not lags or not np.isfinite(now).all():
        return
    if has_next:
        jumps = _same(then[:-1], now[1:]).mean() < 0.5
        envs = next((x for x in lags if _same(then[:-x], now[x:]).mean() > 0.5), None) if jumps else None
    else:
        envs = _stride(now.astype(np.float32), lags, ended[: len(now)])
    if envs:
        raise UsageError(
            f"{path} has the rows of {envs} environments in turn, as a vector environment gives them. Save each array "
            f"as x.reshape(-1, {envs}, *x.shape[1:]), which gives the environments an axis of their own."
            + " If they are the steps of one, add 'next_observations' to show it."
            * (not has_next)
        )


def _stride(rows: np.ndarray, lags: range, ended: np.ndarray) -> int | None:
    """Finds a lag over which some number changes little and then drifts on, while the rows in between are unrelated.

    A gait also repeats, but its neighbouring rows are alike, and it does not go on over the end of an episode.
    """
    spread = rows.std(axis=0)
    varying = [x for x in np.argsort(-spread)[:32] if spread[x]]
    if len(rows) < 64 or not varying:
        return None
    rows = rows[:, varying] / spread[varying]

    def distances(lag: int) -> np.ndarray:
        return np.abs(rows[lag : lag + 1_024] - rows[:-lag][:1_024])

    means = [distances(x).mean() for x in (1, *lags)]
    lag = next(x for x in lags if means[x - 1] <= 1.2 * min(means[1:]))
    near, far, further = (distances(x).mean(axis=0) for x in (1, lag, 2 * lag))
    steady = (3 * far < near) & (further > 1.2 * far)
    if not steady.any() or (far > 1.15 * near).any() or min(means[: lag - 1]) < 0.6 * np.median(means):
        return None
    pairs, counts = distances(lag)[:, steady].mean(axis=1), np.r_[0, np.cumsum(ended)]
    first = np.arange(len(pairs))
    across = ~ended[first] & (counts[first + lag] > counts[first])
    return None if across.any() and 2 * pairs[across].mean() > near[steady].mean() else lag
