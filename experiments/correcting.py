"""Whether a second stage corrects the first, keeps what it does not correct, and wastes no answers.

    python -m experiments.correcting point|reacher|halves [--seeds 0 1 2 3 4] [--steps N] [--noisy] [--folder DIR]

`point` and `reacher` teach one target with 100 answers and another with 50. Their teacher sees the least difference,
and flips a tenth of its answers. With `--noisy`, it misjudges each clip as `teacher=noisy` does, which cannot serve
here, since it reads the task's own reward. Each stage plays `--steps`, by default as many as the task gets. `halves`
sets one stage of 100 answers beside two of 50, which share as many steps, over the suite of behaviours with
`teacher=noisy`. Finished stages in `--folder` are only read.
"""

import argparse
import zlib
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import prefrl
from experiments import behaviours, record
from experiments.behaviours import bump
from prefrl.runs.directory import read_summary

_MISTAKES = 0.1
_NOISE = 0.32
_EPISODES = 5


class Point(gym.Env):
    """A point on a line, which sees where it is and chooses its velocity."""

    observation_space = action_space = gym.spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-1, 1, 1)
        return self.place.astype(np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.place = np.clip(self.place + 0.1 * action, -1, 1)
        return self.place.astype(np.float32), 0.0, False, False, {}


gym.register("Point-v0", Point, max_episode_steps=100)


@dataclass
class Teacher:
    """Prefers the clip whose observations score higher. Its luck depends on the clips alone."""

    taste: Callable[[np.ndarray], np.ndarray]
    noisy: bool
    _latest: deque[float] = field(default_factory=lambda: deque(maxlen=100))

    def __call__(self, first: prefrl.Fragment, second: prefrl.Fragment) -> float:
        returns = [self.taste(x.observations).sum() for x in (first, second)]
        luck = zlib.crc32(first.public + second.public)
        if not self.noisy:
            return float((returns[0] > returns[1]) != (luck < _MISTAKES * 2**32))
        self._latest.extend(returns)
        return float(np.random.default_rng(luck).normal(returns, _NOISE * np.std(self._latest)).argmin())


def settled(run_dir: Path) -> np.ndarray:
    """Returns the observations of the second halves of some episodes of a stage's agent."""
    agent, env, seen = prefrl.load_agent(run_dir), prefrl.make_env(run_dir), []
    for seed in range(_EPISODES):
        episode, over = [env.reset(seed=seed)[0]], False
        while not over:
            observation, _, terminated, truncated, _ = env.step(agent.predict(episode[-1], deterministic=True)[0])
            episode.append(observation)
            over = terminated or truncated
        seen += episode[len(episode) // 2 :]
    return np.array(seen)


def second_stage(run_dir: Path, teacher: Teacher | None = None, steps: int | None = None) -> dict[str, Any]:
    """Returns the summary of a second stage of 50 answers."""
    summary = read_summary(run_dir)
    if summary and summary["stage"] == 2:
        return summary
    return prefrl.teach(run_dir, teacher=teacher, labels=50, steps=steps).summary


def corrected(env: str, first: Any, second: Any, run_dir: Path, noisy: bool, **settings: Any) -> tuple[Any, Any, int]:
    """Returns what the agent does after each stage, and how many of the first answers were overruled."""
    config = {"env.has_reward": False, "progress": False, **settings}
    prefrl.train(env, teacher=Teacher(first, noisy), labels=100, run_dir=run_dir, config=config)
    overruled = second_stage(run_dir, Teacher(second, noisy))["overruled_answers"]
    return settled(run_dir / "stages/1"), settled(run_dir), overruled


def point(run_dir: Path, noisy: bool, **settings: Any) -> dict[str, Any]:
    """The point is to rest at 0.6, and then at 0. It has met that within 0.15."""
    *stages, overruled = corrected("Point-v0", lambda x: -abs(x - 0.6), lambda x: -abs(x), run_dir, noisy, **settings)
    before, after = (float(x.mean()) for x in stages)
    return {"before": before, "after": after, "overruled": overruled, "met": bool(abs(stages[1]).mean() < 0.15)}


def reacher(run_dir: Path, noisy: bool, **settings: Any) -> dict[str, Any]:
    """The stretched arm is to sweep at 3 rad/s, and then at 1.5, by a teacher who no longer looks at the elbow."""

    def elbow(x: np.ndarray) -> np.ndarray:
        return np.arctan2(x[:, 3], x[:, 1])

    def stretched(x: np.ndarray) -> np.ndarray:
        return bump(x[:, 6], 3, 1.5) * bump(elbow(x), 0, 0.8)

    def slower(x: np.ndarray) -> np.ndarray:
        return bump(x[:, 6], 1.5, 1.5)

    *stages, overruled = corrected(
        "ReacherSweeps-v0", stretched, slower, run_dir, noisy, fragment_length=50, **settings
    )
    speeds, bends = [float(x[:, 6].mean()) for x in stages], [float(abs(elbow(x)).mean()) for x in stages]
    met, kept = abs(speeds[1] - 1.5) < 0.5, bends[1] < max(bends[0] + 0.2, 0.4)
    return {"speeds": speeds, "bends": bends, "overruled": overruled, "met": met, "kept": kept}


def halves(folder: Path, seed: int) -> dict[str, Any]:
    """Scores each behaviour after 100 answers in one stage, and after 50 in each of two."""
    rows = {}
    for name in behaviours.SUITE:
        line = f"{behaviours.task_line(name)} teacher=noisy seed={seed}".split()
        whole = record.train([*line, "labels=100"], folder / f"{name}-whole")[0]
        half = whole["steps"] // 2
        if not (folder / name / "stages").exists():
            record.train([*line, "labels=50", f"steps={half}"], folder / name)
        staged = second_stage(folder / name, steps=half)
        scores = [behaviours.score(name, summary["true_return"]) for summary in (whole, staged)]
        rows[name] = {"one_stage": scores[0], "two_stages": scores[1], "overruled": staged["overruled_answers"]}
    means = {key: float(np.mean([row[key] for row in rows.values()])) for key in ("one_stage", "two_stages")}
    return {**means, "behaviours": rows}


def main() -> None:
    studies = {study.__name__: study for study in (point, reacher, halves)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(5)))
    parser.add_argument("--steps", type=int)
    parser.add_argument("--noisy", action="store_true")
    parser.add_argument("--folder", type=Path, default=Path("runs/correcting"))
    args = parser.parse_args()
    if args.study == "halves" and (args.noisy or args.steps):
        parser.error("halves takes neither --noisy nor --steps")
    given = {} if args.study == "halves" else {"noisy": args.noisy, "steps": args.steps or "auto"}
    name = args.study + "_noisy" * args.noisy
    rows = {x: studies[args.study](args.folder / f"{name}-{x}", seed=x, **given) for x in args.seeds}
    record.write(f"correcting_{name}", {"steps": args.steps, "seeds": rows})


if __name__ == "__main__":
    main()
