"""Plants four causes in small tasks, and counts how often `prefrl judge` names them from 40 noisy answers.

    python -m experiments.judging [--seed 200] [--runs runs/judging]

Each of five tasks gets four runs: enough of everything, too few labels, too few steps, and a taste that the
observations hide. The true reward serves the simulated teacher, and afterwards scores the policies that were rated.
The advice was tuned on the seeds from 0 and from 100, and is reported on those from 200.
"""

import argparse
from pathlib import Path
from statistics import fmean
from typing import Any, cast

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import PendulumEnv

import prefrl
from experiments import record
from prefrl.agents.saved import load_policy
from prefrl.compute.hardware import CPU
from prefrl.config.sections import TrainSettings
from prefrl.envs.task import build_task
from prefrl.runs.directory import read_settings
from prefrl.runs.evaluation import Evaluator, untrained_policy
from prefrl.runs.judging.stored import kept_policies

EPISODE_STEPS = 50


class Toy(gym.Env):
    """Episodes of 50 steps. With `hidden`, the inputs at `HIDDEN` show noise in place of what the taste is about."""

    HIDDEN: slice

    def __init__(self, hidden: bool = False) -> None:
        self.hidden = hidden
        self.observation_space = spaces.Box(-np.inf, np.inf, self.reset(seed=0)[0].shape, np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.state, self.steps = self.start(), 0
        return self.observe(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        reward, self.steps = float(self.move(action)), self.steps + 1
        return self.observe(), reward, False, self.steps == EPISODE_STEPS, {}

    def observe(self) -> np.ndarray:
        seen, noise = self.state.astype(np.float32), self.np_random.uniform(-1, 1, len(self.state))
        if self.hidden:
            seen[self.HIDDEN] = noise[self.HIDDEN]
        return seen

    def start(self) -> np.ndarray:
        raise NotImplementedError

    def move(self, action: Any) -> float:
        raise NotImplementedError


class Spot(Toy):
    """A point should stay on one spot of a square. Two further inputs are idle."""

    action_space, HIDDEN = spaces.Box(-1, 1, (2,), np.float32), slice(2)

    def start(self) -> np.ndarray:
        return self.np_random.uniform(-1, 1, 4)

    def move(self, action: Any) -> float:
        self.state[:2] = np.clip(self.state[:2] + 0.15 * action, -1, 1)
        return -np.hypot(self.state[0] - 0.3, self.state[1] + 0.4)


class Chase(Toy):
    """A point on a line should follow a target that drifts."""

    action_space, HIDDEN = spaces.Box(-1, 1, (1,), np.float32), slice(1, 2)

    def start(self) -> np.ndarray:
        return self.np_random.uniform(-1, 1, 2)

    def move(self, action: Any) -> float:
        self.state = np.clip(self.state + np.array([0.2 * action[0], self.np_random.normal(0, 0.04)]), -1, 1)
        return -abs(self.state[0] - self.state[1])


class Slider(Toy):
    """A mass that is pushed left or right should rest a little right of the middle."""

    action_space, HIDDEN = spaces.Discrete(3), slice(1)

    def start(self) -> np.ndarray:
        return np.array([self.np_random.uniform(-1, 1), 0.0])

    def move(self, action: Any) -> float:
        self.state[1] = 0.7 * self.state[1] + 0.3 * (action - 1)
        self.state[0] = np.clip(self.state[0] + 0.15 * self.state[1], -1, 1)
        return np.exp(-(((self.state[0] - 0.25) / 0.5) ** 2))


class Lamps(Toy):
    """The agent should name the one of four lamps that is lit. Now and then another is."""

    action_space, HIDDEN = spaces.Discrete(4), slice(4)

    def start(self) -> np.ndarray:
        return np.eye(4)[self.np_random.integers(4)]

    def move(self, action: Any) -> float:
        reward = self.state[action]
        self.state = self.start() if self.np_random.random() < 0.2 else self.state
        return reward


class Spin(Toy):
    """Gymnasium's pendulum, in weak gravity, should turn at three radians a second."""

    action_space, HIDDEN = spaces.Box(-2, 2, (1,), np.float32), slice(3)

    def start(self) -> np.ndarray:
        self.pendulum = PendulumEnv(g=2.0)
        self.pendulum.reset(seed=int(self.np_random.integers(2**30)), options={"y_init": 6.0})
        return self.pendulum.step(np.zeros(1))[0] / [1, 1, 8]

    def move(self, action: Any) -> float:
        self.state = self.pendulum.step(action)[0] / [1, 1, 8]
        return -abs(8 * self.state[2] - 3)


TASKS = (Spot, Chase, Slider, Lamps, Spin)
CAUSES = {
    "settled": {"steps": 32_768, "labels": 120},
    "label_more": {"steps": 32_768, "labels": 8},
    "train_more": {"steps": 4_096, "labels": 120},
    "check_inputs": {"steps": 32_768, "labels": 120, "+env.kwargs.hidden": True},
}
"""The settings of each planted cause, by the advice that names it."""
SETTINGS = {"agent": "ppo", "teacher": "noisy", "fragment_length": 10, "agent.gamma": 0.9, "round_steps": 2_048}
SETTINGS |= {"agent.n_steps": 32, "agent.n_epochs": 4, "eval.episodes": 16, "threads": 1, "progress": False}


def true_returns(run_dir: Path, steps: list[int], deterministic: bool) -> list[float]:
    """Returns the mean true return of the policy after each number of steps, on episodes that no judging has seen."""
    settings, kept = cast(TrainSettings, read_settings(run_dir)), kept_policies(run_dir)
    task, returns = build_task(settings.env, run_dir=run_dir), []
    for step in steps:
        policy = load_policy(kept.get(step, run_dir), CPU)[0] if step else untrained_policy(run_dir)
        mode = {"deterministic": deterministic and step > 0, "episodes": 48, "steps": None}
        returns.append(fmean(Evaluator(policy, task, 1, settings.eval.model_copy(update=mode))()["true_returns"]))
    return returns


def rank_correlation(first: list[float], second: list[float]) -> float:
    ranks = [np.sign(np.subtract.outer(x, x)).sum(axis=1) for x in (first, second)]
    return float(np.corrcoef(ranks)[0, 1]) if np.ptp(ranks, axis=1).all() else 0.0


def trial(task: type[Toy], cause: str, seed: int, folder: Path) -> dict[str, Any]:
    run_dir, factory = folder / f"{task.__name__}-{cause}-{seed}", f"experiments.judging.{task.__name__}"
    config = {**SETTINGS, **CAUSES[cause], "env.factory": factory}
    config |= {"steps": 1_024} if (task, cause) == (Lamps, "train_more") else {}  # It is solved within 4,096.
    summary = prefrl.train("gym", seed=seed, run_dir=run_dir, config=config).summary
    result = prefrl.judge(run_dir, labels=40)
    rated = [x["rating"] for x in result["ratings"]]
    returns = true_returns(run_dir, [x["steps"] for x in result["ratings"]], summary["deterministic"])
    figures = {"task": task.__name__, "seed": seed, "cause": cause, "advice": result["advice"]}
    figures["evidence"] = result["evidence"]
    return figures | {"ratings": rated, "true_returns": returns, "rank_correlation": rank_correlation(rated, returns)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=200, help="of the first run; each further run takes the next")
    parser.add_argument("--runs", type=Path, default=Path("runs/judging"))
    args = parser.parse_args()
    planted = [(task, cause) for task in TASKS for cause in CAUSES]
    trials = [trial(task, cause, seed, args.runs) for seed, (task, cause) in enumerate(planted, args.seed)]
    figures = {
        "named": sum(x["advice"] == x["cause"] for x in trials),
        "failures_called_settled": sum(x["advice"] == "settled" != x["cause"] for x in trials),
        "rank_correlation": fmean(x["rank_correlation"] for x in trials),
        "rank_correlation_by_cause": {
            c: fmean(x["rank_correlation"] for x in trials if x["cause"] == c) for c in CAUSES
        },
    }
    record.write("judging", {**figures, "runs": trials})


if __name__ == "__main__":
    main()
