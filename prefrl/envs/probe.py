"""What a little random play shows of a task's episodes."""

import statistics
import time
from dataclasses import dataclass, field

import gymnasium as gym
import numpy as np

from prefrl.envs.actions import mask_of, random_action

_EPISODES = 20
_STEPS = 1_000
"""No further episode is started after this many steps, once there are two."""
_USUAL_FRAGMENT, _SHORTEST_FRAGMENT = 50, 16


@dataclass(frozen=True)
class Findings:
    lengths: list[int] = field(default_factory=list)
    """Those of a few episodes. It is empty if they never end."""
    terminates: bool = False
    limit: int | None = None
    """The time limit, where one is known."""
    step_seconds: float = field(default=0.0, compare=False)
    reward_size: float = field(default=0.0, compare=False)
    """The root mean square of the true reward, which only the baseline `reward=true` may use."""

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


def play_at_random(env: gym.Env, endless: int) -> Findings:
    """Gives up on an episode after `endless` steps."""
    lengths: list[int] = []
    terminates, limit, times, rewards = False, time_limit(env), list[float](), list[float]()

    def findings() -> Findings:
        return Findings(lengths, terminates, limit, statistics.median(times), float(np.square(rewards).mean() ** 0.5))

    env.action_space.seed(0)
    while len(lengths) < 2 or (len(lengths) < _EPISODES and sum(lengths) < _STEPS):
        env.reset(seed=len(lengths))
        steps, terminated, truncated = 0, False, False
        while not (terminated or truncated):
            if (steps := steps + 1) > endless:
                return findings()
            action, started = random_action(env.action_space, mask_of(env, None)), time.perf_counter()
            reward, terminated, truncated = env.step(action)[1:4]
            times.append(time.perf_counter() - started)
            rewards.append(float(reward))
        lengths.append(steps)
        terminates, limit = terminates or terminated, steps if truncated else limit
    return findings()


def time_limit(env: gym.Env) -> int | None:
    """Returns the steps that Gymnasium's outermost `TimeLimit` allows, if there is one."""
    return env.get_wrapper_attr("_max_episode_steps") if env.has_wrapper_attr("_max_episode_steps") else None
