"""What a little random play shows of a task's episodes."""

import json
import logging
import statistics
import time
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import gymnasium as gym

from prefrl.envs.actions import mask_of, random_action
from prefrl.formats.migration import findings_from_1
from prefrl.formats.storage import check_format, write_text

logger = logging.getLogger(__name__)

PROBE_FILE = "probe.json"
_VERSION = 2
MOST_STEPS = 5_000
"""The probe takes no more steps than this."""
EPISODES = 20
ENOUGH_STEPS = 1_000
"""No further episode is started after this many steps, once there are two."""
_LIMIT = 1_000
"""A task without a time limit gets this one, or twice the median episode of random play if that is longer."""
_USUAL_FRAGMENT, _SHORTEST_FRAGMENT = 50, 16


@dataclass(frozen=True)
class Findings:
    lengths: list[int] = field(default_factory=list)
    """The lengths of a few episodes. It is empty if they never end."""
    terminates: bool = False
    limit: int | None = None
    """The time limit, where one is known."""
    step_seconds: float = field(default=0.0, compare=False)
    limit_is_ours: bool = False
    """Whether the task has shown no time limit, so that `limit` is one that training adds."""
    draws_globally: bool = False
    """Whether the task draws from the global generators of NumPy, torch or Python."""

    @property
    def longest(self) -> int | None:
        """How long an episode may be, as far as is known."""
        return max([*self.lengths, *([self.limit] if self.terminates and self.limit else [])], default=None)

    @property
    def fragment_length(self) -> int:
        """Where episodes end early, a longer fragment would mostly show the absorbing state."""
        if not self.terminates or len(set(self.lengths)) == 1:
            return min([_USUAL_FRAGMENT, *self.lengths])
        usual = max(_SHORTEST_FRAGMENT, int(statistics.median(self.lengths)))
        return min(_USUAL_FRAGMENT, usual, self.limit or usual)

    def limited(self, horizon: int | None = None) -> "Findings":
        """Returns the findings under the time limit of training, which is `horizon`, the task's, or else ours."""
        limit = horizon or self.limit or max(_LIMIT, 2 * statistics.median_high(self.lengths or [0]))
        lengths = [min(length, limit) for length in self.lengths] or [limit]
        terminates = self.terminates and min(self.lengths) <= limit
        return replace(self, lengths=lengths, terminates=terminates, limit=limit, limit_is_ours=not self.limit)

    def save(self, directory: Path, task: Any) -> None:
        """`task` is plain JSON that tells this task from any other."""
        stored = {"format": "prefrl-probe", "version": _VERSION, "task": task, "findings": asdict(self)}
        write_text(directory / PROBE_FILE, json.dumps(stored))

    @staticmethod
    def load(directory: Path, task: Any) -> "Findings | None":
        """Returns what the run in `directory` has found, unless that was another task."""
        if not (path := directory / PROBE_FILE).exists():
            return None
        try:
            stored = json.loads(path.read_bytes())
        except ValueError:
            stored = None
        check_format(path, stored, "probe", _VERSION)
        findings = findings_from_1(stored["findings"]) if stored["version"] == 1 else stored["findings"]
        return Findings(**findings) if stored["task"] == task else None


def play_at_random(env: gym.Env, limit: int | None, horizon: int | None = None) -> Findings:
    """`limit` is the task's time limit, where it states one. With a `horizon`, endless play is given up sooner."""
    lengths, terminates, times = list[int](), False, list[float]()
    most = min(max(2 * horizon, ENOUGH_STEPS), MOST_STEPS) if horizon else MOST_STEPS
    env.action_space.seed(0)
    while len(times) < most and (len(lengths) < 2 or (len(lengths) < EPISODES and len(times) < ENOUGH_STEPS)):
        env.reset(seed=len(lengths))
        for steps in range(1, most - len(times) + 1):
            action, started = random_action(env.action_space, mask_of(env, None)), time.perf_counter()
            terminated, truncated = env.step(action)[2:4]
            times.append(time.perf_counter() - started)
            if terminated or truncated:
                lengths.append(steps)
                terminates, limit = terminates or terminated, steps if truncated else limit
                break
    return Findings(lengths, terminates, limit, statistics.median(times))


def warn_of_added_limit(limit: int | None, remedy: str) -> None:
    logger.warning("This task seems to have no time limit, so in training it gets one of %d steps. %s", limit, remedy)


def time_limit(env: gym.Env) -> int | None:
    """Returns the steps that Gymnasium's outermost `TimeLimit` allows, if there is one."""
    return env.get_wrapper_attr("_max_episode_steps") if env.has_wrapper_attr("_max_episode_steps") else None
