"""Where a run's time goes: python -m experiments.phases."""

import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

from stable_baselines3 import PPO

import prefrl
from experiments.record import write
from prefrl.agents.reward_source import RewardSource
from prefrl.agents.sb3 import ppo
from prefrl.agents.sb3.overlapped import OverlappedAgent
from prefrl.envs.atari import AtariTask
from prefrl.envs.watch import Watch
from prefrl.rewards.trainer import Trainer

PHASES = (
    ("loading_and_resets", AtariTask, "emulator"),
    ("loading_and_resets", Watch, "reset"),
    ("emulator", Watch, "step"),
    ("acting", PPO, "collect_rollouts"),
    ("scoring", RewardSource, "assign"),
    ("reward_fit", Trainer, "fit"),
    ("agent_update", OverlappedAgent, "_add_rewards"),
    ("agent_update", PPO, "train"),
    ("acting", ppo, "play"),
    ("agent_update", ppo, "update"),
)


def profile(env: str, steps: int, labels: int, **config: Any) -> dict[str, float]:
    """Seconds by phase, each without the phases inside it."""
    seconds: Counter[str] = Counter()
    inside = ["rest"]

    def timed(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            inside.append(name)
            started = time.perf_counter()
            result = method(*args, **kwargs)
            spent = time.perf_counter() - started
            seconds[inside.pop()] += spent
            seconds[inside[-1]] -= spent
            return result

        return call

    with ExitStack() as stack:
        for name, owner, method in PHASES:
            stack.enter_context(patch.object(owner, method, timed(name, getattr(owner, method))))
        run_dir = stack.enter_context(tempfile.TemporaryDirectory())
        config |= {"eval.episodes": 0, "progress": False}
        total = prefrl.train(env, steps=steps, labels=labels, run_dir=run_dir, config=config).summary["wall_s"]
    return {**seconds, "rest": total + seconds["rest"], "total": total}


if __name__ == "__main__":
    # The tasks' usual labels per step. On one thread the phases take turns, so their times add up.
    write(
        "phases",
        {
            "pong": profile("pong", 81_920, 300, threads=1),
            "halfcheetah": profile("halfcheetah", 61_440, 140, agent="ppo"),
        },
    )
