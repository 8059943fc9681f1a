"""The kinds of answer at equal clips shown: python -m experiments.kinds [bench | agents] [--jobs N].

`bench` teaches reward models on the bench's recorded play, and `agents` trains on four tasks by their ids. The
likelihoods were tuned on the bench with seeds from 100 up, and never on its task `peak`.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from itertools import product
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from experiments.bench.__main__ import on_later_play, recorded, untrained
from experiments.bench.labels import STAGES, true_gaps
from experiments.learning import folder_of, random_return, run, run_all
from experiments.record import parsed, write
from prefrl.config.sections import TrainSettings
from prefrl.feedback.dataset import Dataset
from prefrl.feedback.kinds import build_kind
from prefrl.queries.arranging import Arranging
from prefrl.queries.selectors import to_queries
from prefrl.runs.directory import read_metrics
from prefrl.targets import instantiate
from prefrl.teachers.building import build_teacher
from prefrl.teachers.volunteering import Volunteering

KINDS = {
    "feedback=pairs": 2,
    "feedback=strength": 2,
    "feedback=ranking": 4,
    "feedback=rating": 1,
    "feedback=pairs feedback.keep=true": 1,
    "feedback=strength feedback.keep=true": 1,
}
"""The new clips in each answer."""
LINES = [*((kind, 100) for kind in KINDS), ("feedback=pairs", 200), ("feedback=strength", 200)]
BENCH = ("pendulum", "cartpole", "ridge", "halfcheetah", "peak")
AGENTS = ("LunarLander-v3", "Reacher-v5", "Acrobot-v1", "Swimmer-v5")
_WRONG = 0.1


def teacher_of(settings: TrainSettings, seed: int) -> Any:
    return build_teacher(settings.teacher, None, build_kind(settings.feedback), seed=seed, mean_reward=lambda: 0.0)


@cache
def noise_for(task: str) -> float:
    """Returns the noise at which a tenth of the random pairs is wrong, among those whose true returns differ."""
    rng, settings, low, high = np.random.default_rng(0), parsed("env=gym teacher=noisy"), 0.0, 2.0
    pairs = [pair for stage in recorded(task).stages for pair in stage.pairs(200, rng)]
    queries, gaps = to_queries(pairs), true_gaps(pairs)
    for _ in range(9):
        noisy = settings.teacher.model_copy(update={"noise": (noise := (low + high) / 2)})
        teacher = teacher_of(settings.model_copy(update={"teacher": noisy}), 0)
        for start in range(0, len(queries), 20):
            teacher.ask(queries[start : start + 20])
        said = np.array([answer.p_first for answer in teacher.answers()]) - 0.5
        low, high = (noise, high) if np.mean((said * gaps < 0)[gaps != 0]) < _WRONG else (low, noise)
    return round(noise, 3)


def on_bench(task: str, line: str, clips: int, seed: int) -> dict[str, float | None]:
    """Teaches in stages on the earlier play, and scores against the true reward on the later play."""
    torch.set_num_threads(1)
    play, settings = recorded(task), parsed(f"env=gym teacher=noisy teacher.noise={noise_for(task)} {line}")
    reward, kind = untrained(settings, play.signature, seed), build_kind(settings.feedback)
    selector, pending = Arranging(instantiate(settings.queries, "queries"), kind.clips, kind.keep), dict[str, Any]()
    teacher = Volunteering(teacher_of(settings, seed), kind, pending, lambda volunteered: None, set())
    dataset, rng = Dataset(clips, 1 << 40), np.random.default_rng(seed + 1)
    labels = clips - 1 if kind.keep else clips // kind.clips
    for number, stage in enumerate(play.stages, 1):
        queries = selector.select(stage, labels * number // STAGES - len(dataset), reward, dataset, rng)
        pending |= {query.id: query for query in queries}
        teacher.ask(queries)
        dataset.extend(teacher.answers())
        reward.fit(dataset)
    return on_later_play(reward, play)


def bench(jobs: int) -> None:
    results: dict[str, Any] = {f"{line}, {clips} clips": {task: [] for task in BENCH} for line, clips in LINES}
    cases = [(task, *line, seed) for task, line, seed in product(BENCH, LINES, range(5))]
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        for (task, line, clips, _), scores in zip(cases, pool.map(on_bench, *zip(*cases, strict=True)), strict=True):
            results[f"{line}, {clips} clips"][task].append(scores)
    for own in results.values():
        own |= {task: {name: [x[name] for x in own[task]] for name in own[task][0]} for task in BENCH}
        own |= {name: np.mean([own[task][name] for task in BENCH]) for name in ("correlation", "accuracy")}
    write("kinds_bench", {"noise": {task: noise_for(task) for task in BENCH}, **results})


def agent_line(task: str, line: str, clips: int) -> str:
    return f"env=gym env.id={task} steps=80_000 teacher=noisy {line} labels={clips // KINDS[line] - ('keep' in line)}"


def agents(jobs: int) -> None:
    """A score runs from 0, random play, to 1, the threshold that Gymnasium registers, as in `experiments.suite`."""
    lines = [*((kind, 100) for kind in KINDS if kind != "feedback=pairs feedback.keep=true"), ("feedback=pairs", 200)]
    run_all([(agent_line(task, *line), seed) for seed, task, line in product(range(3), AGENTS, lines)], jobs)
    ranges = {task: (random_return(f"env=gym env.id={task}"), gym.spec(task).reward_threshold) for task in AGENTS}
    results: dict[str, Any] = {}
    for line, clips in lines:
        own = results[f"{line}, {clips} clips"] = {}
        for task in AGENTS:
            setting = agent_line(task, line, clips)
            summaries = [run(setting, seed, jobs) for seed in range(3)]
            own[task] = {key: [x[key] for x in summaries] for key in ("true_return", "clips_shown", "commit")}
            own[task]["teacher_error"] = [read_metrics(folder_of(setting, x))[-1]["teacher_error"] for x in range(3)]
            own[task]["score"] = np.interp(own[task]["true_return"], ranges[task], (0, 1)).mean()
        own["score"] = np.mean([own[task]["score"] for task in AGENTS])
    write("kinds_agents", {"ranges": ranges, **results})


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m experiments.kinds", description=__doc__)
    parser.add_argument("study", nargs="?", choices=["bench", "agents"], default="bench")
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()
    {"bench": bench, "agents": agents}[args.study](args.jobs)
